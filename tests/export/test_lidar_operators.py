"""Each exported operator in onnxruntime, against its CPU kernel, with any number of rows."""

import math

import pytest
import torch

import driveops
from driveops.compat.dcnv3.extension import dcnv3_forward
from driveops.compat.dcnv4.layers import DCNv4
from tests.export.running import in_onnxruntime
from tests.support import AsModule, assert_close

RANGE = (0, 0, 0, 4, 3, 2)


def assert_exports(function, make, counts=(0, 1, 300), **options):
    """`make` takes a number of rows, which is the first axis of each of its tensors."""
    model = function if isinstance(function, torch.nn.Module) else AsModule(function)
    wrapped = AsModule(lambda tensors: model.eval()(*tensors)).eval()
    shapes = ((tuple({0: torch.export.Dim.DYNAMIC} for _ in make(20)),),)
    program = torch.onnx.export(wrapped, (make(20),), dynamic_shapes=shapes, verbose=False, **options)
    run = in_onnxruntime(program.model_proto)
    for count in counts:
        inputs = make(count)
        assert_close(run(*inputs), torch.utils._pytree.tree_leaves(model(*inputs)))


def spoilt(values):
    """With NaN and both infinities, if there is room."""
    flat = values.view(-1)
    places = torch.randperm(len(flat))[: len(flat) // 30]
    flat[places] = torch.tensor([math.nan, math.inf, -math.inf]).repeat(len(places))[: len(places)]
    return values


def points(count):
    return (torch.cat((spoilt(5 * torch.rand(count, 3) - 0.5), torch.randn(count, 1)), dim=1),)


@pytest.mark.slow
def test_voxels():
    def voxels(points):
        fine = driveops.voxel_means([points, points.flip(0)], (2**-9, 2**-9, 2**-9), RANGE)
        return (
            driveops.hard_voxelize(points, (1, 1, 1), RANGE, 3, 20),
            driveops.voxel_means(points, (1, 1, 1), RANGE, 2),
            fine,
        )

    assert_exports(voxels, points)


@pytest.mark.slow
def test_scatter_by_cell():
    def reduced(features, cells):
        canvas = driveops.pillars_to_bev(features, cells.abs(), (4, 5))
        return canvas, [driveops.dynamic_scatter(features, cells, each) for each in ("sum", "mean", "max")]

    assert_exports(reduced, lambda count: (spoilt(torch.randn(count, 2)), torch.randint(-1, 3, (count, 3)).int()))


@pytest.mark.slow
def test_scatter_by_index():
    def reduced(src, index, by_element):
        starts = torch.tensor([0, 0, 1, 1, 4]).clamp(max=src.shape[0])
        return (
            [driveops.scatter_reduce(src, index, 60, each) for each in ("sum", "mean", "prod", "min", "max")],
            driveops.scatter_max(src, by_element, 60),
            driveops.scatter_min(src.T, index, dim=1),
            driveops.scatter_add(by_element, index, 60),
            driveops.scatter_softmax(src, index, 60),
            driveops.segment_reduce(src, starts, "max"),
        )

    def make(count):
        src = spoilt(torch.randint(-2, 3, (count, 3)).float())
        return src, torch.randint(-1, 50, (count,)), torch.randint(-1, 50, (count, 3))

    assert_exports(reduced, make)


def sites(count, axes=3):
    keys = torch.randperm(2 * 18**2 if axes == 2 else 2 * 7**3)[:count]
    cells = torch.stack(torch.unravel_index(keys, (2, 18, 18) if axes == 2 else (2, 7, 7, 7)), dim=1)
    return torch.randn(count, 3), cells.int()


@pytest.mark.slow
@pytest.mark.parametrize("side", [7, 3000], ids=["small grid", "large grid"])
def test_sparse_layers(side):
    ours = driveops.nn
    first = ours.SubMConv3d(3, 40, (3, 2, 3), dilation=(2, 1, 1))
    second = ours.SparseConv3d(40, 2, (3, 2, 3), (2, 3, 1), (1, 0, 2), (1, 2, 1))

    def layers(features, cells):
        x = second(first(driveops.SparseTensor(features, cells, (side, side, 7), 2)))
        return x.features, x.cells

    assert_exports(layers, sites)


@pytest.mark.slow
def test_other_sparse_layers():
    ours = driveops.nn
    block = driveops.optimize_for_inference(ours.SparseResidualBlock(3, (3, 3)))
    inverse = ours.SparseInverseConv2d(3, 3, 2)
    transposed = ours.SparseConvTranspose2d(3, 2, 3, 2, (1, 3), 1)

    def layers(features, cells):
        x = block(driveops.SparseTensor(features, cells, (18, 18), 2))
        pooled = driveops.sparse_max_pool2d(x, 2)
        results = [pooled + driveops.sparse_avg_pool2d(x, 3, 2, 1), inverse(pooled), transposed(x)]
        pools = driveops.sparse_global_max_pool(x), driveops.sparse_global_avg_pool(x)
        return [(each.features, each.cells) for each in results], x.dense(), driveops.sparse_to_bev(x), pools

    assert_exports(layers, lambda count: sites(count, axes=2))


def boxes(count):
    return spoilt(torch.rand(count, 9) * torch.tensor([20, 20, 1, 5, 3, 2, 7, 1, 1]) - 0.1)


@pytest.mark.slow
def test_overlaps():
    def overlaps(a, b):
        return driveops.box_iou_3d(a, b), driveops.box_overlap_bev(a, b), driveops.box_iou_bev(a, a + 0.3, aligned=True)

    assert_exports(overlaps, lambda count: (boxes(count), boxes(count // 2 + 3)))


@pytest.mark.slow
def test_nms():
    def make(count):
        """Scores tie. Of 100 boxes, each overlaps only the next, so that one round settles only one or two."""
        found = boxes(count), spoilt(torch.randint(9, (count,)).float()), torch.randint(2, (count,))
        if count != 100:
            return found
        row = torch.tensor([0.0, 0, 0, 1, 1, 1, 0, 0, 0]).repeat(count, 1)
        row[:, 0] = 0.6 * torch.arange(count)
        return row, -row[:, 0], 0 * found[2]

    assert_exports(lambda *each: driveops.nms_bev(*each[:2], 0.1, labels=each[2]), make, counts=(0, 1, 100, 300))


@pytest.mark.slow
def test_peak_decoding():
    def make(count):
        codes = torch.randn(count, 10, 5, 6)
        codes[:, 6:8, :2] = codes[:, 6:8, :2].round() + 0.0  # atan2 on its axes.
        return spoilt(torch.randint(5, (count, 2, 5, 6)).float()), codes

    assert_exports(lambda *maps: driveops.decode_heatmap(*maps, RANGE, 30), make, counts=(1, 3))


@pytest.mark.slow
def test_dcnv3_and_dcnv4():
    class Sample(torch.autograd.Function):
        """As InternImage calls the extension."""

        @staticmethod
        def forward(ctx, *tensors):
            return dcnv3_forward(*tensors, 3, 3, 1, 1, 1, 1, 1, 1, 2, 16, 1.0, 256, 0)

    layer = DCNv4(32, group=2)
    torch.nn.init.normal_(layer.offset_mask.weight, std=0.2)

    def sampled(x, offset, mask):
        return Sample.apply(x, offset, mask), layer(x.flatten(1, 2), (4, 5))

    assert_exports(sampled, lambda count: tuple(torch.randn(count, 4, 5, each) for each in (32, 36, 18)), counts=(1, 3))


def refused(function, **options):
    return torch.onnx.export(AsModule(function).eval(), (torch.ones(4, 7),), verbose=False, **options)


def test_what_cannot_be_exported_is_named_by_its_public_name():
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"driveops\.points_in_boxes_mask cannot be exported"):
        refused(lambda rows: driveops.points_in_boxes_mask(rows, rows))


@pytest.mark.slow
def test_a_users_own_translation_comes_first():
    from onnxscript import opset18

    def translation(points, boxes, every_box: bool):
        return opset18.IsNaN(opset18.MatMul(points, opset18.Transpose(boxes)))

    table = {torch.ops.driveops.points_in_boxes.default: translation}
    program = refused(lambda rows: driveops.points_in_boxes_mask(rows, rows), custom_translation_table=table)
    assert "IsNaN" in [node.op_type for node in program.model_proto.graph.node]
