"""Tensors of more than 2³¹ elements. Their ends must get what the reference gives for those ends alone."""

import pytest
import torch

import driveops
from driveops.ops.boxes.samples import boxes
from tests.huge.ends import LIMIT, check, huge
from tests.support import assert_close, assert_equal


def test_add_relu():
    x = huge(2049, 1024, 1024)
    check(driveops.add_relu, (x, x), (0, 1))
    check(driveops.add_relu, (x, torch.randn(1024, 1).half()), (0,))
    expected = (x[-1] + 1).relu()
    assert_equal(driveops.add_relu_(x, x.new_ones(1))[-1], expected)


def test_a_broadcast_gradient():
    x, bias = huge(2049, 1024, 1024), torch.zeros(1024, 1, dtype=torch.float16, requires_grad=True)
    assert_close(torch.autograd.grad(driveops.add_relu(x, bias), bias, x)[0], x[-1].relu().sum(dim=1, keepdim=True))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_max_pool2d(order):
    check(driveops.max_pool2d, (huge(2049, 64, 128, 128).permute(order),), (0,))


def test_dynamic_voxelize():
    arguments = (huge(LIMIT // 3 + 100, 3, end=99), (0.5,) * 3, (-1, -1, -1, 1, 1, 1))
    check(driveops.dynamic_voxelize, arguments, (0,), end=99)


def test_hard_voxelize():
    points = torch.nn.functional.pad(torch.arange(2049.0)[:, None], (0, 3), value=0.5).half()
    voxels = driveops.hard_voxelize(points, (1, 1, 1), (0, 0, 0, 4096, 1, 1), LIMIT // 2048 // 4).points
    assert (voxels[:-1].numel(), voxels[-1, :2].tolist()) == (LIMIT, [points[-1].tolist(), [0] * 4])


def test_deform_conv2d_of_a_huge_input():
    image = huge(2049, 128, 128, 64, dtype=torch.float32).permute(0, 3, 1, 2)
    check(driveops.deform_conv2d, (image, torch.randn(2049, 18, 4, 4), torch.randn(8, 64, 3, 3), None, 32), (0, 1))


def test_deform_conv2d_to_a_huge_output():
    arguments = (torch.randn(2049, 1, 32, 32).half(), torch.randn(2049, 2, 32, 32), torch.randn(1024, 1, 1, 1).half())
    check(driveops.deform_conv2d, arguments, (0, 1))


def test_deform_unfold():
    check(driveops.deform_unfold, (torch.randn(2049, 64, 35, 35).half(), torch.randn(2049, 32, 32, 32), 4), (0, 1))


def test_deformable_aggregation():
    maps, sampling = (torch.tensor([[[64, 64]]]), torch.tensor([[0]])), (2049, 5, 3, 1)
    arguments = (huge(2049, 4096, 256), *maps, torch.rand(*sampling, 2), torch.rand(*sampling, 1, 8))
    check(driveops.deformable_aggregation, arguments, (0, 3, 4))


def test_deformable_attention():
    maps, sampling = (torch.tensor([[64, 64]]), torch.tensor([0])), (2049, 5, 8, 1, 4)
    arguments = (huge(2049, 4096, 8, 32), *maps, torch.rand(*sampling, 2), torch.rand(sampling))
    check(driveops.deformable_attention, arguments, (0, 3, 4))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_dynamic_scatter(reduce):
    def scatter(features):
        return driveops.dynamic_scatter(features, torch.arange(len(features))[:, None] // 2, reduce)[0]

    features = huge(LIMIT // 1024 + 2, 1024, end=2).requires_grad_()
    output = scatter(features)
    with driveops.backend("reference"):
        expected = scatter(end := features.detach()[-2:].requires_grad_())
    assert_close(output[-1:], expected)
    gradients = [torch.autograd.grad(a, b, a.detach())[0][-2:] for a, b in ((output, features), (expected, end))]
    assert_close(*gradients)


def test_gather_points():
    check(driveops.gather_points, (huge(2049, 1024, 1024), torch.randint(1024, (2049, 1024))), (0, 1))


def test_canvases():
    features, cells = torch.randn(1, 1024).half(), torch.tensor([[2048, 1024, 0]])
    assert_equal(driveops.pillars_to_bev(features, cells, (2049, 1025))[..., -1, -1], features)
    assert_equal(driveops.bev_pool(features, driveops.bev_groups(cells, (2049, 1025, 1)))[..., -1, -1, -1], features)


def test_sparse_layers():
    def layers(features, weight):
        cells = torch.nn.functional.pad(torch.arange(len(features))[:, None], (0, 2))
        x = driveops.SparseTensor(features, cells, (len(cells), 1, 1))
        x = driveops.sparse_max_pool3d(x, 1) if weight is None else driveops.submanifold_conv3d(x, weight)
        return x.features

    check(layers, (huge(LIMIT // 256 + 1, 256, dtype=torch.float32), torch.randn(1, 1, 1, 256, 4)), (0,))
    features = huge(LIMIT // 256 + 1, 256)
    assert_equal(layers(features, None)[-1], features[-1])


def test_pairwise_overlaps():
    many = boxes(46_400, spread=300).half()
    check(driveops.box_iou_3d, (many + 0.5, many), (0,), end=50)


def test_points_in_boxes_mask():
    many = boxes(46_400, spread=300)
    check(driveops.points_in_boxes_mask, (many, many), (0,), end=50)


def test_furthest_sample_by_distance():
    check(driveops.furthest_sample_by_distance, (huge(2049, 1024, 1024), 9), (0,))


def test_roi_point_pool3d():
    def pool(features, points, solids):
        return driveops.roi_point_pool3d(points, features, solids, 1024)[0]

    arguments = (torch.randn(2049, 2000, 125), torch.randn(2049, 2000, 3) * 3, torch.ones(2049, 8, 7) * 3)
    check(pool, [arguments[0].half(), arguments[1].half(), arguments[2]], (0, 1, 2))


def test_grouped_sample():
    arguments = (huge(2049, 128, 128, 64), torch.randn(2049, 4, 4, 4, 9, 2), torch.rand(2049, 4, 4, 4, 9), 3, 32)
    check(driveops.grouped_sample, arguments, (0, 1, 2))


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("shape", [(2049, 1024, 1024), (2049, 2**18, 4)], ids=["wide", "narrow"])
def test_scatter_reduce(shape, reduce):
    index = torch.arange(shape[1]) // 64
    check(lambda src: driveops.scatter_reduce(src, index, None, reduce, dim=1), (huge(*shape),), (0,))


def test_segment_reduce():
    starts = torch.arange(0, 1025, 64)
    check(lambda src: driveops.segment_reduce(src, starts, "mean", dim=1), (huge(2049, 1024, 1024),), (0,))


def test_vector_pool():
    def pool(features, points, queries):
        return driveops.vector_pool(points, features, queries, 0.3, 2).features

    check(pool, (huge(2049, 256, 4096), torch.rand(2049, 256, 3), torch.rand(2049, 2, 3)), (0, 1, 2))


def test_voxel_query():
    table = torch.full((2049, 64, 128, 128), -1, dtype=torch.int32)
    table[-1, -1, -1, -1] = 1
    cell = torch.tensor([[2048, 63, 127, 126]])
    assert driveops.voxel_query(torch.zeros(2, 3), torch.zeros(1, 3), cell, table, 1, 1.0, 2).tolist() == [[1, -1]]


def test_cylinder_query():
    points = torch.zeros(2049, 1024, 1024, dtype=torch.float16)  # The columns after the third are skipped.
    points[-1, :, :3].normal_()
    queries, rotations = torch.zeros(2049, 1, 3).half(), torch.eye(3).half().expand(2049, 1, 3, 3)
    check(driveops.cylinder_query, (points, queries, rotations, 0.5, (-1, 1), 8), (0, 1, 2))


def test_sparse_to_bev():
    x = driveops.SparseTensor(torch.randn(1, 1024).half(), torch.tensor([[2048, 1024, 0]]), (2049, 1025, 1))
    assert_equal(driveops.sparse_to_bev(x)[..., -1, -1], x.features)
    assert_equal(torch.ops.driveops.sparse_planes(x.features, last_of(2049 * 1025))[..., -1], x.features)


def last_of(cells):
    table = torch.full((1, cells), -1, dtype=torch.int32)
    table[0, -1] = 0
    return table


def test_voxel_means():
    points = huge(LIMIT // 1024 + 2, 1024, end=2)
    points[-2:, :3] = 1.5
    means = driveops.voxel_means(points, (1, 1, 1), (1, 1, 1, 2, 2, 2)).features
    assert_close(means, points[-2:].double().mean(dim=0, keepdim=True).to(means.dtype))


def test_heatmap_targets():
    solids = torch.tensor([9.5, 9.5, 0, 1, 1, 1, 0]).repeat(2049, 1, 1)

    def heatmap(solids, labels):
        return driveops.heatmap_targets(solids.detach(), labels, 4, (512, 512), (0, 0, 0, 10, 10, 1)).heatmap

    check(heatmap, (solids, torch.full((2049, 1), 3)), (0, 1))


def test_decode_heatmap():
    def decode(heatmap, codes):
        return driveops.decode_heatmap(heatmap, codes, (0, 0, 0, 10, 10, 1), 5).boxes

    check(decode, (huge(2049, 256, 64, 64), torch.randn(2049, 8, 64, 64).half()), (0, 1))


@pytest.mark.parametrize("kind", ["gaussian", "sigmoid"])
def test_focal_losses(kind):
    def gradient(logits):
        logits = logits.detach().requires_grad_()
        if kind == "sigmoid":
            loss = driveops.sigmoid_focal_loss(logits, torch.full((len(logits),), 5), reduction="sum")
        else:
            loss = driveops.gaussian_focal_loss(logits, torch.full(logits.shape, 0.5), reduction="sum")
        return torch.autograd.grad(loss, logits)[0]

    check(gradient, (huge(LIMIT // 1024 + 1, 1024),), (0,))


def test_roi_align_rotated():
    outlines = torch.tensor([30.0, 30, 20, 10, 0.4]).repeat(2049, 1, 1)
    check(driveops.roi_align_rotated, (huge(2049, 256, 64, 64), outlines, 3), (0, 1))


def test_quadrilateral_iou():
    outlines = (torch.tensor([[0.0, 0], [4, 0], [4, 4], [0, 4]]) + 900 * torch.rand(46_400, 1, 2)).half()
    check(driveops.quadrilateral_iou, (outlines + 1, outlines), (0,), end=50)


@pytest.mark.parametrize("side", [1, 3])
def test_an_optimized_convolution(side):
    layer = torch.nn.Sequential(torch.nn.Conv2d(64, 16, side), torch.nn.ReLU()).eval().requires_grad_(False)
    image = huge(2049, 128, 128, 64, dtype=torch.float32).permute(0, 3, 1, 2)
    assert_close(driveops.optimize_for_inference(layer)(image)[-1:], layer(image[-1:]))
