"""mmcv's wrappers under `torch.compile` with its default settings, at three sizes in a row."""

import pytest
import torch
from mmcv import ops
from torch import rand, randint, randn

from tests.compat.compiling import assert_compiles

GRID = ([0.25, 0.25, 0.5], [0, 0, 0, 1, 1, 1])


def voxels(points, features):
    points = points.detach()
    cells = ops.voxelization(points, *GRID, -1, -1)
    return *ops.voxelization(points, *GRID, 3, 20), *ops.dynamic_scatter(features, cells, "max")


def set_abstraction(xyz, features):
    xyz = xyz.detach()
    centres = ops.gather_points(xyz.mT.contiguous(), ops.furthest_point_sample(xyz, 4)).mT.contiguous()
    pooled = ops.grouping_operation(features, ops.ball_query(0, 0.5, 3, xyz, centres)).amax(dim=3)
    distances, index = ops.three_nn(xyz, centres)
    return ops.three_interpolate(pooled, index, distances), ops.knn(2, xyz, centres)


def convolutions(x, offset, weight):
    x = ops.deform_conv2d(x, offset, weight, 1, 1)
    return ops.modulated_deform_conv2d(x, offset, offset[:, :9].sigmoid(), weight, None, 2, 1)


def attention(value, locations, weights):
    shapes = torch.tensor([[value.shape[1] // 2, 2]])
    function = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
    return function(value, shapes, torch.tensor([0]), locations, weights, 64)


def boxes_and_points(boxes, scores, points):
    boxes, scores = boxes.detach(), scores.detach()
    pooled = ops.RoIAwarePool3d(2, 4)(boxes, points.detach(), points)
    return pooled, ops.nms3d(boxes, scores, 0.2), ops.nms_rotated(boxes[:, :5], scores, 0.2)[1]


def roi_head(x, corners, target):
    rois = torch.nn.functional.pad(corners.detach().cumsum(dim=1), (1, 0))
    return ops.sigmoid_focal_loss(ops.roi_align(x, rois, 2).flatten(1), target)


def pooling_head(x, corners, offset, masks):
    rois = torch.nn.functional.pad(corners.detach().cumsum(dim=1), (1, 0))
    x = ops.carafe(x, masks, 3, 1, 2)
    kept = ops.soft_nms(rois[:, 1:], corners[:, 0].detach())
    return ops.roi_pool(x, rois, 2), ops.deform_roi_pool(x, rois, offset, 2), *kept


MODELS = {
    voxels: lambda n: (rand(n, 3), randn(n, 2)),
    set_abstraction: lambda n: (rand(2, n, 3), randn(2, 5, n)),
    convolutions: lambda n: (randn(1, 2, n, 5), randn(1, 18, n, 5), randn(2, 2, 3, 3)),
    attention: lambda n: (randn(1, 2 * n, 2, 4), rand(1, n, 2, 1, 3, 2), rand(1, n, 2, 1, 3)),
    boxes_and_points: lambda n: (rand(n, 7) + 0.5, rand(n), 2 * rand(3 * n, 3)),
    roi_head: lambda n: (randn(1, 2, n, 6), rand(n, 4), randint(9, (n,))),
    pooling_head: lambda n: (randn(1, 2, n, 3), rand(n, 4), randn(n, 2, 2, 2), rand(1, 9, 2 * n, 6)),
}


@pytest.mark.parametrize("model", MODELS)
def test_values_and_gradients_are_those_of_eager(model):
    assert_compiles(model, [MODELS[model](size) for size in (20, 13, 17)])
