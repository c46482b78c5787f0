"""mx_driving's functions under `torch.compile` with its default settings, at three sizes in a row."""

import pytest
import torch
from torch import rand, randint, randn

from tests.compat.compiling import assert_compiles
from tests.support import slow

GRID = ([0.25, 0.25, 0.5], [0, 0, 0, 1, 1, 1])


def voxels(mx, points, features):
    _, *lists = mx.voxelization(points, *GRID, 3, 20)
    return *lists, *mx.dynamic_scatter(features, mx.voxelization(points, *GRID), "mean")


def set_abstraction(mx, xyz, features):
    taken = mx.furthest_point_sampling(xyz, 4)
    centres = mx.group_points(xyz.mT, taken[..., None])[..., 0].mT
    distances, index = mx.three_nn(xyz, centres)
    pooled = mx.group_points(features, mx.knn(3, xyz, centres).mT).amax(dim=3)
    return mx.three_interpolate(pooled, index, distances), mx.furthest_point_sampling(xyz.half(), 4)


def lifting(mx, depth, feat, ranks):
    starts = torch.arange(0, len(ranks), 2)
    shape = (1, 1, 3, 3, 2)
    by_interval = mx.bev_pool_v2(depth, feat, ranks, ranks, ranks, shape, starts, torch.full_like(starts, 2))
    return by_interval, mx.bev_pool_v3(depth, feat, ranks, ranks, ranks, shape)


def scattering(mx, src, index):
    return mx.scatter_mean(src, index), *mx.scatter_max(src, index), mx.graph_softmax(src, index)


def detection(mx, boxes, scores):
    ious = mx.diff_iou_rotated_2d(boxes[None, :, :5], boxes[None, :, 2:])
    return mx.nms3d(boxes, scores, 0.2), mx.nms3d_normal(boxes, scores, 0.2), ious


def convolution(mx, x, offset, weight):
    return mx.npu_add_relu(mx.modulated_deform_conv2d(x, offset, offset[:, :9], weight, None, 1, 1), x)


MODELS = {
    voxels: lambda n: (rand(n, 3), randn(n, 2)),
    set_abstraction: lambda n: (rand(2, n, 3), randn(2, 5, n)),
    lifting: lambda n: (rand(n), randn(n, 2), randint(9, (n,))),
    scattering: lambda n: (randn(n, 2), randint(n // 2, (n,))),
    detection: lambda n: (rand(n, 7) + 0.5, rand(n)),
    convolution: lambda n: (randn(1, 2, n, 5), randn(1, 18, n, 5), randn(2, 2, 3, 3)),
}


@pytest.mark.parametrize("model", [each if each in (voxels, detection) else slow(each) for each in MODELS])
def test_values_and_gradients_are_those_of_eager(mx, model):
    assert_compiles(lambda *inputs: model(mx, *inputs), [MODELS[model](size) for size in (20, 13, 17)])
