"""What the adapters' voxel, scatter and BEV pooling functions cost a GPU's host."""

import pytest
import torch

import driveops
from driveops.compat.bevfusion import pooling
from driveops.compat.mmcv import ext_voxels
from driveops.compat.mx_driving import bev, scatter, voxels
from tests.gpu.counting import counting
from tests.ops.record import as_list
from tests.support import assert_close

pytestmark = pytest.mark.gpu_only

GRID = ((1, 1, 1), (0, 0, 0, 3, 3, 3))
BEV_SHAPE = (1, 1, 3, 3, 4)


def floats(*shape):
    return 3 * torch.rand(shape)


def ints(limit, *shape):
    return torch.randint(limit, shape, dtype=torch.int32)


def hard_voxels():
    return floats(30, 4), *GRID, floats(9, 3, 4), ints(1, 9, 3), ints(1, 9), ints(1), 3, 9


def voxel_gradient(reduce):
    return floats(30, 4), floats(5, 4), floats(30, 4), floats(5, 4), ints(5, 30), ints(9, 5), reduce


def ranks():
    return floats(1, 1, 5, 2, 3), floats(1, 1, 2, 3, 4), ints(32, 30) - 1, ints(6, 30), ints(10, 30), BEV_SHAPE


def intervals():
    return ints(7, 6), 5 * torch.arange(6).int()


def by_depth(*outputs):
    depth, feat, *three_ranks, _ = ranks()
    return depth, feat, *outputs, *three_ranks, *intervals()


def rows(*index):
    return floats(30, 4), ints(5, *index)


# The function, its arguments, and its launches and waits.
CALLS = [
    (ext_voxels.dynamic_voxelize_forward, lambda: (floats(30, 4), *GRID, ints(1, 30, 3)), 4, 0),
    (ext_voxels.hard_voxelize_forward, hard_voxels, 16, 1),
    (ext_voxels.dynamic_point_to_voxel_forward, lambda: (floats(30, 4), ints(3, 30, 3) - 1, "max"), 16, 1),
    (ext_voxels.dynamic_point_to_voxel_backward, lambda: voxel_gradient("sum"), 3, 0),
    (ext_voxels.dynamic_point_to_voxel_backward, lambda: voxel_gradient("mean"), 5, 0),
    (ext_voxels.dynamic_point_to_voxel_backward, lambda: voxel_gradient("max"), 7, 0),
    (voxels.voxelization, lambda: (floats(30, 4), *GRID), 2, 0),
    (voxels.voxelization, lambda: (floats(30, 4), *GRID, 3, 9), 11, 2),
    (voxels.dynamic_scatter, lambda: (floats(30, 4), ints(3, 30, 3)), 10, 2),
    (voxels.unique_voxel, lambda: (ints(9, 30),), 11, 1),
    (bev.bev_pool, lambda: (floats(30, 4), ints(2, 30, 4), 2, 2, 2, 2), 7, 0),
    (bev.bev_pool_v2, lambda: (*ranks(), 5 * torch.arange(6).int(), ints(7, 6)), 18, 1),
    (bev.bev_pool_v3, ranks, 11, 0),
    (pooling.bev_pool_forward, lambda: (floats(30, 4), ints(2, 30, 4), *intervals(), 2, 2, 2, 2), 12, 1),
    (pooling.bev_pool_backward, lambda: (floats(2, 2, 2, 2, 4), ints(2, 30, 4), *intervals(), 2, 2, 2, 2), 10, 1),
    (pooling.bev_pool_v2_forward, lambda: by_depth(floats(*BEV_SHAPE)), 16, 1),
    (
        pooling.bev_pool_v2_backward,
        lambda: (floats(*BEV_SHAPE), floats(1, 1, 5, 2, 3), floats(1, 1, 2, 3, 4), *by_depth()),
        23,
        1,
    ),
    (bev.npu_voxel_pooling_train, lambda: (ints(3, 2, 15, 3), floats(2, 15, 4), (3, 3, 2)), 12, 0),
    (scatter.scatter_add, lambda: rows(30), 6, 1),
    (scatter.scatter_add, lambda: (*rows(30), None, 0, 5), 4, 0),
    (scatter.scatter_add, lambda: (*rows(30, 4), None, 0, 5), 12, 0),
    (scatter.scatter_mean, lambda: (*rows(30), floats(5, 4)), 14, 0),
    (scatter.scatter_max, lambda: (*rows(30), floats(5, 4)), 14, 0),
    (scatter.graph_softmax, lambda: rows(30), 20, 1),
]


@pytest.mark.parametrize(("function", "make", "launches", "waits"), CALLS, ids=[call[0].__name__ for call in CALLS])
def test_launches_waits_and_results(function, make, launches, waits, device):
    """Some functions write to their arguments, so those are compared too."""

    def tensors(result, arguments):
        returned = [] if result is None else as_list(result)
        return [each for each in (*returned, *arguments) if torch.is_tensor(each)]

    on_cpu = make()
    on_device = [each.to(device, copy=True) if torch.is_tensor(each) else each for each in on_cpu]
    with counting() as count:
        result = function(*on_device)
    with driveops.backend("reference"):
        assert_close(tensors(result, on_device), tensors(function(*on_cpu), on_cpu))
    count.assert_within(launches, waits)


def test_an_index_out_of_range_reaches_no_other_row(device):
    src = torch.ones(2, 3, device=device)
    index = torch.tensor([[0, 2, 1], [-1, 1, 1]], device=device)
    out = torch.zeros(2, 2, device=device)
    with counting():  # In which the interpreter, like a GPU, does not check the index.
        scatter.scatter_mean(src, index, out, dim=1)
    assert out.tolist() == [[1, 1], [0, 1]]
    with counting():
        sums = scatter.scatter_add(src, index, dim=1, dim_size=2)
    assert sums.tolist() == [[1, 1], [0, 2]]
