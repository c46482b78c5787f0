import pytest
import torch

import driveops
from driveops.ops.aggregation.samples import aggregation
from driveops.ops.attention.samples import attention
from tests.export.running import in_onnxruntime
from tests.support import AsModule, assert_close, slow

GRID = ((1, 1, 8), (-4, -4, -4, 4, 4, 4))


def model_of(function):
    return AsModule(lambda tensors: function(*tensors)).eval()


def sampling(make):
    """The tables are constants of the model. One location is NaN."""
    _, shapes, starts, *_ = make().values()

    def inputs(batch):
        maps, _, _, locations, weights = make(batch).values()
        locations.view(-1)[0] = torch.nan
        return maps, locations, weights

    function = driveops.deformable_attention if make is attention else driveops.deformable_aggregation
    return lambda maps, *rest: function(maps, shapes, starts, *rest), inputs, "GridSample"


def images(*shapes):
    return lambda batch: tuple(torch.randn(batch, *shape) for shape in shapes)


WEIGHT = torch.randn(6, 2, 3, 3, generator=torch.Generator().manual_seed(0))


def backbone(x, offset, mask):
    y = driveops.deform_conv2d(driveops.max_pool2d(x), offset, WEIGHT, None, (1, 2), (0, 2, 1, 1), 1, mask)
    return driveops.add_relu_(driveops.add_relu(y, y[:, :1]), -y / 2)


def lift_and_splat(features, depth, intrinsics, poses):
    cells, rows = driveops.frustum_cells(intrinsics, poses, torch.tensor([0.5, 1, 2]), 4, (2, 3), *GRID)
    return driveops.bev_pool(features, driveops.bev_groups(cells, (8, 8, 1), features.shape[0], rows=rows), depth)


CASES = {
    "backbone": (backbone, images((4, 9, 12), (36, 5, 3), (18, 5, 3)), "DeformConv"),
    "voxels": (lambda points: driveops.dynamic_voxelize(3 * points.flatten(0, 1), *GRID), images((50, 4)), "Floor"),
    "aggregation": sampling(aggregation),
    "attention": sampling(attention),
    "bev": (lift_and_splat, images((2, 2, 3, 5), (2, 3, 2, 3), (2, 3, 3), (2, 4, 4)), "ScatterElements"),
}


@pytest.mark.parametrize(("function", "make", "expected_operator"), CASES.values(), ids=CASES)
@pytest.mark.sampled
def test_onnxruntime_agrees_at_another_batch(function, make, expected_operator):
    assert expected_operator in operators_of_a_right_model(function, make)


@pytest.mark.parametrize("opset", [17, slow(18), slow(19)])
def test_opsets_with_and_without_a_deformable_convolution(opset):
    function, make, _ = CASES["backbone"]
    assert ("DeformConv" in operators_of_a_right_model(function, make, opset_version=opset)) == (opset >= 19)


@pytest.mark.parametrize("name", ["attention", "bev"])
@pytest.mark.slow
def test_an_old_opset(name):
    function, make, expected_operator = CASES[name]
    assert expected_operator in operators_of_a_right_model(function, make, opset_version=17)


def operators_of_a_right_model(function, make, **options):
    shapes = ((tuple({0: torch.export.Dim.DYNAMIC} for _ in make(2)),),)
    program = torch.onnx.export(model_of(function), (make(2),), dynamic_shapes=shapes, verbose=False, **options)
    proto = program.model_proto
    run = in_onnxruntime(proto)
    for inputs in (make(1), make(3)):
        assert_close(run(*inputs)[0], function(*inputs))
    return {node.op_type for node in proto.graph.node}


@pytest.mark.slow
def test_grouped_sample():
    def sample(*tensors):
        return driveops.grouped_sample(*tensors, (2, 1), offset_scale=0.5)

    assert "Floor" in operators_of_a_right_model(sample, images((4, 5, 6), (3, 5, 2, 2, 2), (3, 5, 2, 2)))
