"""Through mmcv's own wrappers, against values worked by hand, torch and torchvision."""

import ast
import math
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from mmcv import ops
from mmcv.ops import sparse_functional, sparse_ops
from torch import tensor
from torch.autograd import gradcheck
from torch.nn import functional

import driveops
from driveops.compat import registry
from tests.ops.attention.records import attention
from tests.support import assert_close, assert_equal


def with_gradients(function, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    output = function(*inputs)
    return [output, *torch.autograd.grad(output, inputs, torch.linspace(-1, 1, output.numel()).view_as(output))]


def test_the_record_has_every_name_that_mmcv_asks_for():
    trees = [ast.parse(path.read_text()) for path in Path(ops.__file__).parent.glob("*.py")]
    calls = [
        node
        for tree in trees
        for node in ast.walk(tree)
        if getattr(getattr(node, "func", None), "attr", "") == "load_ext"
    ]
    asked = {name for call in calls for name in ast.literal_eval(call.args[1])}
    names = registry.load("mmcv").names()["mmcv._ext"]
    assert asked - set(names.supplied) == set(names.raising)
    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.min_area_polygons"):
        ops.min_area_polygons(torch.ones(1, 18))


def test_deformable_convolutions():
    x, offset, weight = torch.randn(2, 4, 7, 9), torch.randn(2, 24, 4, 7), torch.randn(6, 2, 3, 2)
    mask, bias, window = torch.rand(2, 12, 4, 7), torch.randn(6), ((2, 1), (1, 0), (1, 2))
    theirs = torchvision.ops.deform_conv2d
    assert_close(
        with_gradients(lambda *tensors: ops.deform_conv2d(*tensors, *window, 2, 2), x, offset, weight),
        with_gradients(lambda *tensors: theirs(*tensors, None, *window), x, offset, weight),
    )
    assert_close(
        with_gradients(
            lambda x, o, w, b, m: ops.modulated_deform_conv2d(x, o, m, w, b, *window, 2, 2),
            x,
            offset,
            weight,
            bias,
            mask,
        ),
        with_gradients(lambda x, o, w, b, m: theirs(x, o, w, b, *window, m), x, offset, weight, bias, mask),
    )


@pytest.mark.parametrize("groups", [1, 2])
def test_larger_offsets_are_read_as_flat_memory(groups):
    """As in DyHead, the offset and the mask are slices of one tensor that belongs to a map of twice the size."""
    x, packed, weight = torch.randn(2, 4, 5, 5), torch.randn(2, 27 * groups, 10, 10), torch.randn(6, 4, 3, 3)

    def ours(x, packed, weight):
        offset, mask = packed.split((18 * groups, 9 * groups), dim=1)
        return ops.modulated_deform_conv2d(x, offset, mask, weight, None, 1, 1, 1, 1, groups)

    def by_pointer(x, packed, weight):
        strides = (packed.stride(0), 25, 5, 1)
        offset = packed.as_strided((2, 18 * groups, 5, 5), strides)
        mask = packed.as_strided((2, 9 * groups, 5, 5), strides, 18 * groups * 100)
        return torchvision.ops.deform_conv2d(x, offset, weight, padding=1, mask=mask)

    assert_close(with_gradients(ours, x, packed, weight), with_gradients(by_pointer, x, packed, weight))
    with pytest.raises(ValueError, match="offset must have shape"):
        ours(x, packed[..., :4, :4], weight)


def test_attention():
    value, shapes, starts, locations, weights = attention().values()
    function = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    inputs = [each.double().requires_grad_() for each in (value, locations, weights)]
    assert gradcheck(lambda value, *rest: function(value, shapes, starts, *rest, 64), inputs, fast_mode=True)

    theirs, ours = (
        ops.MultiScaleDeformableAttention(8, 2, 2, 3, batch_first=True),
        driveops.nn.MultiScaleDeformableAttention(8, 2, 2, 3),
    )
    torch.nn.init.normal_(theirs.attention_weights.weight)
    ours.load_state_dict(theirs.state_dict())
    query, rows = torch.randn(2, 5, 8), torch.randn(2, 66, 8)
    for anchors in (torch.rand(2, 5, 2, 2), torch.rand(2, 5, 1, 4)):
        expected = theirs.eval()(
            query, value=rows, reference_points=anchors, spatial_shapes=shapes, level_start_index=starts
        )
        assert_close(query + ours(query, rows, anchors, shapes, starts), expected)


def test_voxels():
    points, grid = tensor([[0.5, 1.5, 2.5], [9, 0, 0], [0.6, 1.5, 2.5]]), ([1, 1, 1], [0, 0, 0, 3, 3, 3])
    cells = ops.voxelization(points, *grid, -1, -1)
    assert cells.tolist() == [[2, 1, 0], [-1, -1, -1], [2, 1, 0]]
    assert [each.tolist() for each in ops.voxelization(points, *grid, 1, 5)] == [[[[0.5, 1.5, 2.5]]], [[2, 1, 0]], [1]]
    for reduce in ("max", "mean", "sum"):
        assert gradcheck(
            lambda x, reduce=reduce: ops.dynamic_scatter(x, cells, reduce)[0],
            torch.randn(3, 2).double().requires_grad_(),
        )


def sparse_input():
    cells = functional.pad(torch.ones(5, 6, 7).nonzero()[torch.randperm(210)[:40]], (1, 0)).int()
    return ops.SparseConvTensor(torch.randn(40, 3), cells, [5, 6, 7], 1)


def test_a_key_on_which_mmcv_would_fail_is_not_trusted():
    x = sparse_input()
    for size in (5, 3):
        layer = ops.SubMConv3d(3, 3, size, indice_key="same")
        dense = functional.conv3d(x.dense(), layer.weight.permute(4, 3, 0, 1, 2), layer.bias, padding=size // 2)
        assert_close(layer(x).dense(), dense * (x.dense() != 0))


def test_the_sparse_entry_points():
    x, weight = sparse_input(), torch.randn(3, 3, 3, 3, 3)
    cells, *pairs = sparse_ops.get_indice_pairs(x.indices, 1, x.spatial_shape, 3, 2, 1)

    def there_and_back(features, weight):
        return sparse_functional.indice_inverse_conv(
            sparse_functional.indice_conv(features, weight, *pairs, len(cells)), weight, *pairs, 40
        )

    def native(features, weight):
        down = driveops.sparse_conv3d(driveops.SparseTensor(features, x.indices, x.spatial_shape), weight, None, 2, 1)
        return driveops.sparse_inverse_conv3d(down, weight).features

    assert_close(with_gradients(there_and_back, x.features, weight), with_gradients(native, x.features, weight))
    assert_equal(ops.SparseMaxPool3d(2, 2)(x).dense(), functional.max_pool3d(x.dense(), 2).relu())
    _, *pairs = sparse_ops.get_indice_pairs(tensor([[0, 0, 0, 0], [0, 1, 1, 1]]).int(), 1, [2, 2, 2], 2, 2)
    tied = torch.ones(2, 1, requires_grad=True)
    assert torch.autograd.grad(sparse_functional.indice_maxpool(tied, *pairs, 1), tied)[0].tolist() == [[1], [1]]


def test_sparse_weights_load_into_our_layers():
    x, theirs, ours = sparse_input(), ops.SparseConv3d(3, 4, (3, 1, 2), 2), driveops.nn.SparseConv3d(3, 4, (3, 1, 2), 2)
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(driveops.SparseTensor(x.features, x.indices, x.spatial_shape)).dense(), theirs(x).dense())


def test_searches():
    xyz = tensor([[[0.0, 0, 0], [1, 0, 0], [3, 0, 0], [9, 0, 0]]])
    assert (
        ops.furthest_point_sample(xyz, 3).tolist()
        == ops.furthest_point_sample_with_dist(torch.cdist(xyz, xyz), 3).tolist()
        == [[0, 3, 2]]
    )
    assert ops.knn(2, xyz, xyz[:, 2:].contiguous()).tolist() == [[[2, 3], [1, 2]]]
    assert [each.tolist() for each in ops.three_nn(xyz[:, 2:3], xyz)] == [[[[0, 2, 3]]], [[[2, 1, 0]]]]
    assert ops.ball_query(2.5, 4, 3, xyz, tensor([[[3.0, 0, 0], [50, 0, 0]]])).tolist() == [[[0, 2, 0], [0, 0, 0]]]
    counts = tensor([1, 3]).int(), tensor([1, 1]).int()
    assert ops.ball_query(0, 2.5, 3, xyz[0], tensor([[5.0, 0, 0], [5, 0, 0]]), *counts).tolist() == [
        [-1, 0, 0],
        [1, 1, 1],
    ]


@pytest.mark.parametrize("count", [7, 64, 1500])
def test_sampling_breaks_ties_as_the_threads_of_mmcv_do(count):
    points = torch.randint(6, (1, count, 3)).float()
    squares = (points[0, :, None] - points[0]).square().sum(dim=2).numpy()
    threads = min(1 << count.bit_length() - 1, 1024)
    taken = [0]
    for _ in range(19):
        nearest = squares[taken].min(axis=0)
        best = [thread + threads * int(nearest[thread::threads].argmax()) for thread in range(threads)]
        while half := len(best) // 2:
            best = [b if nearest[b] > nearest[a] else a for a, b in zip(best[:half], best[half:], strict=True)]
        taken += best
    assert ops.furthest_point_sample(points, 20).tolist() == [taken]
    assert ops.furthest_point_sample_with_dist(torch.from_numpy(squares)[None], 20).tolist() == [taken]


def test_gathering():
    features, index, weights = torch.randn(2, 3, 5), torch.randint(5, (2, 4, 3)).int(), torch.randn(2, 4, 3)

    def grouped(features):
        return features.gather(2, index.view(2, 1, 12).expand(2, 3, 12).long()).view(2, 3, 4, 3)

    for ours, theirs in (
        (lambda x: ops.grouping_operation(x, index), grouped),
        (lambda x: ops.gather_points(x, index.flatten(1)), lambda x: grouped(x).flatten(2)),
        (lambda x: ops.three_interpolate(x, index, weights), lambda x: (grouped(x) * weights[:, None]).sum(dim=3)),
    ):
        assert_close(with_gradients(ours, features), with_gradients(theirs, features))

    rows, counts = tensor([[1.0], [2], [3]], requires_grad=True), (tensor([1, 2]).int(), tensor([1, 1]).int())
    stacked = ops.grouping_operation(rows, tensor([[0, 1], [1, 1]]).int(), *counts)
    assert (stacked.tolist(), torch.autograd.grad(stacked.sum(), rows)[0].tolist()) == (
        [[[1, 0]], [[3, 3]]],
        [[1], [0], [2]],
    )
    inputs = [torch.randn(shape).double().requires_grad_() for shape in ((2, 4, 3, 2), (2, 5, 2, 3), (2, 5, 2, 3))]
    assert gradcheck(lambda *tensors: ops.assign_score_withk(*tensors, index.long()), inputs, fast_mode=True)


def test_boxes():
    box, points = tensor([[[0.0, 0, 0, 2, 2, 2, 0]]]), tensor([[[0.0, 0, -1], [0, 0, 2], [1, 0, 1], [0.5, 0, 0]]])
    assert ops.points_in_boxes_part(points=points, boxes=box).tolist() == [[-1, 0, -1, 0]]
    assert (
        ops.points_in_boxes_all(points, box).flatten().tolist()
        == ops.points_in_boxes_cpu(points, box).flatten().tolist()
        == [0, 1, 0, 1]
    )
    assert ops.RoIPointPool3d(3)(points, points[..., :1], box)[0][..., 2].tolist() == [[[2, 0, 2]]]
    shifted = box + tensor([1.0, 0, 0, 0, 0, 0, 0])
    assert [ops.diff_iou_rotated_3d(box, shifted).item(), ops.boxes_iou3d(box[0], shifted[0]).item()] == pytest.approx(
        [1 / 3] * 2
    )
    both, scores = torch.cat((box[0], shifted[0])), tensor([1.0, 2])
    assert [nms(both, scores, limit).tolist() for nms in (ops.nms3d, ops.nms3d_normal) for limit in (0.3, 0.4)] == [
        [1],
        [1, 0],
    ] * 2


@pytest.mark.parametrize(("mode", "reduce"), [("max", "max"), ("avg", "mean")])
def test_roi_aware_pooling(mode, reduce):
    points, boxes = torch.randn(300, 3), tensor([[0, 0, -1, 2, 3, 2, 0.5], [1, 0, -1, 2, 2, 2, 0]])
    centred, features = boxes + tensor([0, 0, 1, 0, 0, 0, 0]), torch.randn(300, 4)
    assert_close(
        with_gradients(lambda x: ops.RoIAwarePool3d((3, 2, 2), 5, mode)(boxes, points, x), features),
        with_gradients(lambda x: driveops.roi_aware_pool3d(points, x, centred, (3, 2, 2), reduce, 4), features),
    )
    through_extension = ops.roiaware_pool3d.RoIAwarePool3dFunction.apply
    assert_close(
        with_gradients(lambda x: through_extension(boxes, points, x, (3, 2, 2), 5, int(mode == "avg")), features),
        with_gradients(lambda x: driveops.roi_aware_pool3d(points, x, centred, (3, 2, 2), reduce, 4), features),
    )


def test_image_operators():
    boxes, scores, x = (20 * torch.rand(200, 2, 2)).cumsum(dim=1).flatten(1), torch.rand(200), torch.randn(1, 2, 40, 40)
    assert_equal(ops.nms(boxes, scores, 0.3)[1], torchvision.ops.nms(boxes, scores, 0.3))
    assert_equal(
        ops.nms(boxes, scores, 0.3, offset=1)[1], torchvision.ops.nms(boxes + tensor([0, 0, 1, 1]), scores, 0.3)
    )
    rois = functional.pad(boxes[:5], (1, 0))
    assert_close(
        with_gradients(lambda x: ops.roi_align(x, rois, (2, 3), 0.5, 2), x),
        with_gradients(lambda x: torchvision.ops.roi_align(x, rois, (2, 3), 0.5, 2, True), x),
    )
    logits, target = torch.randn(4, 3), tensor([0, 2, 3, 1])
    assert_close(
        with_gradients(lambda x: ops.sigmoid_focal_loss(x, target, 2.0, 0.25, None, "none"), logits),
        with_gradients(
            lambda x: torchvision.ops.sigmoid_focal_loss(x, functional.one_hot(target)[:, :3].float()), logits
        ),
    )


@pytest.mark.parametrize(
    "roi", [(1, 0, 0, 2, 2), (0, 0, 0, torch.nan, 2), (0, -torch.inf, 0, 2, 2), (0, 0, 0, 1e12, 2), (0, 0, 0, 7e4, 7e4)]
)
def test_roi_align_refuses_what_would_crash_torchvision(roi):
    with pytest.raises(ValueError, match="rois must"):
        ops.roi_align(torch.ones(1, 1, 4, 4), tensor([roi], dtype=torch.float32), 2)


@pytest.mark.parametrize("shape", [(1, 2, 0, 4), (1, 2, 4, 0), (1, 0, 4, 4)])
def test_roi_align_of_an_empty_map(shape):
    output, grad = with_gradients(lambda x: ops.roi_align(x, tensor([[0.0, 0, 0, 1, 1]]), 2), torch.ones(shape))
    assert_equal([output, grad], [torch.zeros(1, shape[1], 2, 2), torch.zeros(shape)])


def test_kitti_evaluation_needs_no_gpu():
    from mmdet3d.evaluation.functional.kitti_utils import eval as kitti

    bar, square = np.array([[0, 0, 20, 0.01, -math.pi / 4]]), np.array([[3.0, 3, 2, 2, 0]])
    shared = math.sqrt(8) / 100
    found = [kitti.bev_box_overlap(bar, square, criterion).item() for criterion in (-1, 0, 1, 2)]
    assert found == pytest.approx([shared / (4.2 - shared), shared / 4, shared / 0.2, shared], rel=5e-3)

    cars = np.array([[5.0 * number, 1, 20, 4, 1.5, 2, number] for number in range(50)])
    labels = {
        "name": np.array(["Car"] * 50),
        "location": cars[:, :3],
        "dimensions": cars[:, 3:6],
        "rotation_y": cars[:, 6],
    }
    labels |= dict.fromkeys(("truncated", "occluded", "alpha"), np.zeros(50))
    labels |= {"bbox": 100 * cars[:, :1] + [0, 0, 90, 90], "score": np.linspace(0.1, 1, 50)}
    _, scores = kitti.kitti_eval([labels], [labels], ["Car"], ["bbox", "bev", "3d"])
    assert scores["KITTI/Car_3D_AP40_moderate_strict"] == 100
