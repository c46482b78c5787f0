"""Each adapter's conventions, against values worked by hand or against plain torch."""

import math

import numpy as np
import pytest
import torch
import torchvision
from torch import tensor
from torch.nn import functional

from driveops.bench import stock
from tests.ops.attention.records import attention
from tests.support import assert_close, assert_equal


@pytest.mark.parametrize("size", [2, 5, 7, 9])
def test_the_offset_decides_the_size_of_a_convolution(mx, size):
    """By the formula the output would be 5×5."""
    x, weight = torch.randn(1, 4, 7, 7), torch.randn(2, 2, 5, 5)
    offset, mask = torch.randn(1, 50, size, size), torch.rand(1, 25, size, size)
    wide = [functional.pad(each, (0, 9 - size, 0, 9 - size)) for each in (offset, mask)]
    expected = torchvision.ops.deform_conv2d(functional.pad(x, (1, 5, 1, 5)), wide[0], weight, mask=wide[1])
    assert_close(mx.modulated_deform_conv2d(x, offset, mask, weight, None, 1, 1, 1, 2), expected[..., :size, :size])


def test_the_bias_of_a_convolution_is_dropped(mx):
    x, weight, bias = torch.randn(1, 4, 5, 5), torch.randn(2, 4, 3, 3), torch.randn(2)
    with pytest.warns(UserWarning, match="does not add its bias"):
        output = mx.modulated_deform_conv2d(x, torch.zeros(1, 18, 3, 3), torch.ones(1, 9, 3, 3), weight, bias)
    assert_close(output, functional.conv2d(x, weight))


def test_add_relu_leaves_a_large_x_alone(mx):
    x, y = torch.randn(2, 2_000_000)
    before = x.clone()
    assert_equal([mx.npu_add_relu(x, y), x], [(before + y).relu(), before])


def test_attention_uses_the_levels_of_the_table(mx):
    value, shapes, starts, locations, weights = attention().values()
    expected = stock.deformable_attention(value, shapes[:1], starts[:1], locations, weights)
    assert_close(mx.MultiScaleDeformableAttnFunction.apply(value, shapes[:1], starts[:1], locations, weights), expected)
    with pytest.deprecated_call():
        assert_close(
            mx.npu_multi_scale_deformable_attn_function(value, shapes[:1], starts[:1], locations, weights), expected
        )


def test_kernel_attention_reads_the_nearest_border(mx):
    locations, weights = tensor([[1.9, 0.0], [-4, 7]]).view(1, 1, 1, 1, 2, 2), tensor([1.0, 10]).view(1, 1, 1, 1, 2)
    assert (
        mx.geometric_kernel_attention(
            torch.arange(6.0).view(1, 6, 1, 1), tensor([[2, 3]]), tensor([0]), locations, weights
        ).item()
        == 31
    )


def test_kernel_attention_checks_its_levels(mx):
    value, locations, weights = torch.ones(1, 6, 1, 1), torch.zeros(1, 1, 1, 1, 1, 2), torch.ones(1, 1, 1, 1, 1)
    assert mx.geometric_kernel_attention(value, tensor([[0, 3]]), tensor([4]), locations, weights).item() == 0
    with pytest.raises(ValueError, match="must lie within the 6 rows"):
        mx.geometric_kernel_attention(value, tensor([[3, 3]]), tensor([0]), locations, weights)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("axes", [2, 3])
def test_grid_sampling_at_wild_positions_and_of_empty_maps(mx, axes, padding, dtype):
    sample = mx.grid_sampler2d_v2 if axes == 2 else mx.grid_sampler3d_v1
    maps = torch.ones(1, 1, *[4] * axes, dtype=dtype, requires_grad=True)
    positions = tensor([0.3, math.nan, math.inf, -3e38], dtype=dtype, requires_grad=True)
    grid = positions.view(*[1] * axes, 4, 1).expand(*[1] * axes, 4, axes)
    output = sample(maps, grid, "bilinear", padding, True)
    far = float(padding != "zeros")
    assert_close(output.flatten(), tensor([1, 0, far, far], dtype=dtype))
    grad_maps, grad_positions = torch.autograd.grad(output.sum(), (maps, positions))
    assert grad_maps.sum().item() == pytest.approx(1 + 2 * far, rel=1e-3)
    assert not grad_positions[1:].any()
    assert_equal(sample(maps[:, :, :0], grid, "bilinear", padding), torch.zeros_like(output))


def test_grid_sampling_is_that_of_torch(mx):
    maps, grid = torch.randn(2, 3, 4, 5, 6), torch.randn(2, 3, 2, 4, 3)
    assert_equal(mx.grid_sampler3d_v1(maps, grid), functional.grid_sample(maps, grid, align_corners=True))


def test_bev_pooling(mx):
    feat, table = tensor([[1.0], [2], [4]]), tensor([[0, 2, 0, 1], [1, 0, 0, 0], [0, 2, 0, 1]]).int()
    expected = [0, 0, 0, 2, 0, 0, 0, 0, 5, 0, 0, 0]
    assert mx.bev_pool(feat, table, 2, 1, tensor(2), 3).flatten().tolist() == expected
    assert mx.bev_pool_v3(None, feat, None, None, table, [2, 1, 2, 3, 1]).flatten().tolist() == expected
    assert mx.BEVPool.apply(feat, table, 2, 1, 2, 3).shape == (2, 1, 2, 3, 1)
    assert mx.BEVPool.apply(feat, table, tensor([5, 6, 5]), 2, 1, 2, 3).flatten().tolist() == expected

    depth, shape = tensor([10.0, 100], requires_grad=True), (1, 1, 1, 3, 1)
    ranks = tensor([[1, 0, 0, 5], [0, 1, 2, 0], [2, 0, 1, 1]]).int()
    assert mx.bev_pool_v3(depth, feat, *ranks, shape).flatten().tolist() == [20, 40, 100]
    by_interval = mx.bev_pool_v2(depth, feat, *ranks, shape, tensor([0, 2]), tensor([2, 1]))
    assert by_interval.flatten().tolist() == [0, 40, 120]
    assert torch.autograd.grad(by_interval.sum(), depth)[0].tolist() == [6, 1]
    one_cell_twice = mx.bev_pool_v2(
        depth, feat, *ranks[:2], tensor([1, 0, 1, 1]), shape, tensor([0, 2]), tensor([2, 1])
    )
    assert one_cell_twice.flatten().tolist() == [0, 40, 0]

    xyz = tensor([[[2, 0, 1], [2, 0, 0], [0, 1, 2]]])
    assert mx.npu_voxel_pooling_train(xyz, feat[None], tensor([3, 2, 2])).tolist() == [[[[0, 0, 3], [0, 0, 0]]]]


def test_voxels(mx):
    points, grid = tensor([[0.5, 1.5, 2.5], [2.2, 0, 0]]), ([1, 1, 1], [0, 0, 0, 2.5, 3, 3])
    assert mx.voxelization(points, *grid).tolist() == [[2, 1, 0], [-1, -1, -1]]
    count, _, cells, _ = mx.Voxelization(*grid, 2, (1, 5), layout="ZYX").eval()(points)
    assert (count, cells.tolist()) == (2, [[2, 1, 0], [0, 0, 2]])
    assert [each.tolist() for each in mx.dynamic_scatter(-points[:, :1], tensor([[1, 0], [1, 0]]))] == [
        [[-0.5]],
        [[1, 0]],
    ]
    count, *lists = mx.unique_voxel(tensor([7, -1, 3, 7]).int().view(torch.float32))
    assert (count, [each.tolist() for each in lists]) == (2, [[3, 7], [1, 2], [1, 2, 0, 3], [2, 0]])


def test_hard_voxels_multiply_by_the_reciprocal(mx):
    faces = np.arange(1, 1400, dtype=np.float32) * np.float32(0.075)
    expected = np.floor(faces * (np.float32(1) / np.float32(0.075)))
    assert (expected != np.floor(faces / np.float32(0.075))).any()
    points = functional.pad(torch.from_numpy(faces)[:, None], (0, 3), value=0.5)
    _, voxels, cells, counts = mx.voxelization(points, [0.075, 1, 1], [0, 0, 0, 108, 1, 1], 2, 9999)
    assert cells[:, 0].repeat_interleave(counts).tolist() == expected.tolist()
    assert_equal(voxels[torch.arange(2) < counts[:, None]], points)


def test_dynamic_scatter_drops_what_its_keys_cannot_hold(mx):
    cells = tensor([[2047, 2047, 255], [2048, 0, 0], [0, 2048, 0], [0, 0, 256]]).int()
    features = torch.ones(4, 1, requires_grad=True)
    with pytest.warns(UserWarning, match="drops the coors"):
        pooled, kept = mx.dynamic_scatter(features, cells, "sum")
    assert kept.tolist() == [[2047, 2047, 255]]
    assert torch.autograd.grad(pooled.sum(), features)[0].flatten().tolist() == [1, 0, 0, 0]


def test_half_points_are_sampled_in_half(mx):
    """From 256 on, squared distances overflow and tie."""
    points = functional.pad(tensor([[[0.0], [1], [300], [900], [400]]]), (0, 2))
    assert mx.furthest_point_sampling(points, 6).tolist() == [[0, 3, 4, 2, 1, 0]]
    assert mx.furthest_point_sampling(points.half(), 6).tolist() == [[0, 2, 3, 4, 1, 0]]


def test_points(mx):
    xyz = tensor([[[0.0, 0, 0], [3, 4, 0]]])
    assert mx.knn(3, xyz.mT, None, True).tolist() == [[[0, 1], [1, 0], [0, 0]]]
    assert [each.tolist() for each in mx.three_nn(xyz[:, 1:], xyz)] == [[[[0, 5, math.inf]]], [[[1, 0, 0]]]]
    assert_equal(mx.furthest_point_sampling(xyz, 3), tensor([[0, 1, 0]]).int())
    assert mx.group_points(xyz.mT, tensor([[[1, 0]]])).tolist() == [[[[3, 0]], [[4, 0]], [[0, 0]]]]
    assert mx.three_interpolate(xyz.mT, tensor([[[1, 1, 0]]]), tensor([[[1.0, 2, 5]]])).tolist() == [[[9], [12], [0]]]
    for columns in (2, 6):
        x, starts = functional.pad(tensor([[0.0], [1], [0], [1], [3]]), (columns - 1, 0)), tensor([0, 2, 2, 5])
        assert mx.radius(x, x, starts, starts, 2, 9).tolist() == [
            [0, 0, 1, 1, 2, 2, 3, 3, 4],
            [0, 1, 0, 1, 2, 3, 2, 3, 4],
        ]


def test_assigned_scores(mx):
    scores, own, centres, index = torch.randn(1, 2, 3, 4), *torch.randn(2, 1, 5, 4, 6), tensor([[[1, 4, 0], [2, 9, 3]]])
    differences = own[0][index.clamp(max=4)] - centres[0][index[..., :1]]
    expected = torch.einsum("bpkm,bpkmo->bopk", scores * (index < 5)[..., None], differences)
    assert_close(mx.assign_score_withk(scores, own, centres, index), expected)


def test_box_formats(mx):
    """A square of side 2, and a long thin box that reaches it only when turned counter-clockwise."""
    square, bar = tensor([[3.0, 3, 2, 2, 0]]), tensor([[0, 0, 20, 0.01, math.pi / 4]])
    assert mx.box_iou_rotated(bar, square, "iof").item() == pytest.approx(math.sqrt(8) / 20, abs=1e-3)
    assert mx.box_iou_rotated(bar, square, clockwise=False).item() == 0
    in_degrees = tensor([[[-10, -0.005, 10, 0.005, 45]]]), tensor([[[2.0, 2, 4, 4, 0]]])
    assert mx.npu_rotated_overlaps(*in_degrees, True).item() == pytest.approx(math.sqrt(8) / 100, abs=1e-4)
    assert mx.npu_rotated_iou(square[None], square[None], is_cross=False).tolist() == [[1]]
    clockwise = tensor([[-10, -0.005, 10, 0.005, -math.pi / 4]])
    assert mx.boxes_overlap_bev(clockwise, in_degrees[1][0]).item() == pytest.approx(math.sqrt(8) / 100, abs=1e-4)
    # With its corners swapped, a box holds no corner of another.
    assert mx.boxes_overlap_bev(tensor([[0.0, 0, 9, 9, 0], [9, 0, 0, 9, 0]]), in_degrees[1][0]).tolist() == [[4], [0]]
    assert mx.diff_iou_rotated_2d(square[None], square[None]).tolist() == [[1]]


def test_nms(mx):
    """These boxes are 5 mm apart, within the margin: their IoU counts as 0.0005 / 0.0195."""
    boxes, scores = tensor([[0, 0, 0, 0.1, 0.1, 1, 0], [0.105, 0, 0, 0.1, 0.1, 1, 0]]), tensor([1.0, 2])
    assert [mx.nms3d(boxes, scores, threshold).tolist() for threshold in (0.025, 0.026)] == [[1], [1, 0]]
    assert [mx.nms3d_normal(boxes, scores, threshold).tolist() for threshold in (0, 0.01)] == [[1], [1, 0]]


def test_points_in_boxes(mx):
    box, points = tensor([[[0.0, 0, 0, 2, 2, 2, 0]]]), tensor([[[0.0, 0, -1], [0, 0, 2], [1, 0, 1], [0.5, 0, 0]]])
    assert mx.points_in_box(box, points).tolist() == [[0, -1, 0, 0]]
    assert mx.points_in_boxes_all(box, points).flatten().tolist() == [0, 1, 0, 1]
    features = tensor([[[1.0], [2], [3], [4]]])
    assert [mx.roiaware_pool3d(box[0], points[0], features[0], 1, most, 1).item() for most in (2, 3)] == [2, 3]
    box[..., 5] = 1e30
    pooled, is_empty = mx.RoIPointPool3d(3)(points, features, box)
    assert (pooled[..., 3].tolist(), is_empty.tolist()) == ([[[2, 4, 2]]], [[0]])


@pytest.mark.parametrize(("index_shape", "dim"), [((4,), 0), ((4, 1, 1), 0), ((4, 5), 1), ((4, 5, 3), -1), ((4, 5), 0)])
def test_scatter_along_any_axis(mx, index_shape, dim):
    src, index = torch.randn(4, 5, 3), torch.randint(3, index_shape)
    axis, spread = dim % index.dim(), index.view(*index_shape, *[1] * (3 - index.dim())).expand_as(src)
    out = torch.randn([6 if each == axis else size for each, size in enumerate(src.shape)])
    counts = torch.zeros_like(out).scatter_add(axis, spread, torch.ones_like(src)).clamp(min=1)
    assert_close(mx.scatter_add(src, index, None, dim, 6), torch.zeros_like(out).scatter_add(axis, spread, src))
    expected = out.scatter_add(axis, spread, src) / counts
    assert mx.scatter_mean(src, index, out, dim) is out
    assert_close(out, expected)


def test_scatter_max(mx):
    updates, index, out = tensor([-2.0, -2, 1], requires_grad=True), tensor([0, 0, 2]), tensor([-5.0, 7, 3])
    assert [each.tolist() for each in mx.scatter_max(updates, index)] == [[-2, 0, 1], [0, 3, 2]]
    for _ in range(2):
        assert [each.tolist() for each in mx.scatter_max(updates, index, out)] == [[-2, 7, 3], [0, 3, 3]]


def test_out_is_filled_whatever_its_strides_or_left_alone(mx):
    src, index = torch.randn(4, 2), tensor([0, 2, 2, 1])
    for scatter in (mx.scatter_add, mx.scatter_mean, mx.scatter_max):
        plain, strided, wide = torch.zeros(3, 2), torch.zeros(2, 6).T[::2], torch.zeros(3, 2)
        scatter(src, index, plain)
        scatter(src, index, strided)
        assert_equal(strided, plain)
        with pytest.raises(ValueError, match="out must have shape"):
            scatter(src[:, :1], index, wide)
        assert not wide.any()


@pytest.mark.parametrize("convert", [lambda value: np.array(value)[()], tensor], ids=["numpy", "torch"])
def test_sizes_of_numpy_and_torch(mx, convert):
    xyz, boxes, cells = torch.rand(1, 9, 3), torch.rand(1, 2, 7) + 0.5, torch.randint(2, (9, 4))
    x, offset, weight = torch.randn(1, 2, 5, 5), torch.randn(1, 18, 3, 3), torch.randn(2, 2, 3, 3)
    starts = tensor([0, 9])

    def results(size):
        grid = (size([0.5, 0.5, 0.5]), size([0, 0, 0, 1, 1, 1]))
        return [
            mx.npu_max_pool2d(x, size(3), size([2, 2]), size(1)),
            mx.deform_conv2d(x, offset, weight, size(2), size([1, 1]), size(1), size(1), size(1)),
            mx.bev_pool_v3(None, xyz[0], None, None, cells, size([2, 2, 2, 2, 3])),
            mx.npu_voxel_pooling_train(cells[None, :, :3], xyz, size([2, 2, 2])),
            mx.voxelization(xyz[0], *grid, size(-1), size(-1)),
            *mx.Voxelization(*grid, size(2), size([3, 4]))(xyz[0])[1:],
            mx.scatter_add(xyz[0], cells[:, 0], None, size(0), size(4)),
            mx.furthest_point_sampling(xyz, size(3)),
            mx.knn(size(2), xyz),
            mx.radius(xyz[0], xyz[0], starts, starts, size(0.5), size(3)),
            mx.nms3d(boxes[0], xyz[0, :2, 0], size(0.25)),
            mx.nms3d_normal(boxes[0], xyz[0, :2, 0], size(0.25)),
            mx.roiaware_pool3d(boxes[0], xyz[0], xyz[0], size([2, 1, 2]), size(4), size(1)),
            *mx.RoIPointPool3d(size(3))(xyz, xyz, boxes),
            torch.ones_like(mx.SparseConv3d(size(3), size(4), size([3, 1, 3]), size(2)).weight),
        ]

    assert_equal(results(convert), results(lambda value: value))


def test_no_number_asks_for_unbounded_memory(mx):
    one, many = torch.ones(1, 1), 2**20
    cells, ranks, starts = torch.zeros(1, 4).int(), torch.arange(many), tensor([0, many])
    intervals = (ranks, torch.full((many,), many))
    boxes, points = torch.ones(1, 1, 5).expand(1, many, 5), torch.ones(1, 4).expand(many, 4)
    for call in (
        lambda: mx.scatter_nd(cells[:, :2], one[0], (many, many)),
        lambda: mx.scatter_add(one, cells[0, :1], None, 0, 2**40),
        lambda: mx.SparseConvTensor(one, cells, [many, many, 1], 1).dense(),
        lambda: mx.bev_pool(one, cells, 1, 1, many, many),
        lambda: mx.bev_pool_v2(one, one, ranks, ranks, ranks, (1, 1, 1, many, 1), *intervals),
        lambda: mx.bev_pool_v3(one, one, ranks, ranks, ranks, (1, 1, many, many, 1)),
        lambda: mx.npu_rotated_iou(boxes, boxes),
        lambda: mx.radius(points, points, starts, starts, 1, many),
        lambda: mx.furthest_point_sampling(torch.ones(4, 1, 3).half(), 2**30),
    ):
        with pytest.raises(ValueError, match=r"at most 16 GiB|must be from"):
            call()


def test_dense_operators(mx):
    x, bias, matrices = torch.randn(2, 3, 4, 1), torch.randn(3), torch.randn(2, 1, 4, 4)
    shifted = x + bias[:, None, None]
    assert_close(mx.npu_fused_bias_leaky_relu(x, bias, -0.5, 2), torch.where(shifted > 0, 2 * shifted, -shifted))
    assert_close(mx.npu_batch_matmul(matrices, x), matrices @ x)
    src = 500 * torch.randn(4, 2)
    assert_close(mx.graph_softmax(src, tensor([1e6, 3, 1e6, 3]))[::2], src[::2].softmax(dim=0))


def test_focal_loss(mx):
    logits, target, weight = 30 * torch.randn(4, 3), tensor([0, 2, 3, 1]), tensor([2.0, -1, 4])
    each = torchvision.ops.sigmoid_focal_loss(logits, functional.one_hot(target)[:, :3].float(), 0.25, 2)
    assert_close(
        mx.sigmoid_focal_loss(logits, target, weight=weight), (each * tensor([[2.0], [4], [1], [-1]])).sum() / 4
    )


@pytest.mark.parametrize("columns", [0, 5, 6])
def test_boxes_with_too_few_columns(mx, columns):
    boxes = torch.ones(2, columns)
    points = torch.ones(4, 3)
    with pytest.raises(ValueError, match=rf"boxes must have shape \(…, 7\), got \(1, 2, {columns}\)"):
        mx.points_in_boxes_all(boxes[None], points[None])
    with pytest.raises(ValueError, match=rf"rois must have shape \(…, 7\), got \(2, {columns}\)"):
        mx.roiaware_pool3d(boxes, points, points, 2, 4, 0)
