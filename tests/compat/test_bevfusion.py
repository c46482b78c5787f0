"""BEVFusion's and BEVDet's extensions, against plain loops."""

import importlib

import pytest
import torch

import driveops
from driveops.compat.bevfusion import pooling, voxels
from tests.compat.compiling import assert_compiles
from tests.support import assert_close, assert_equal


def intervals(ranks):
    """The (lengths, starts) of the runs of sorted ranks."""
    lengths = ranks.unique_consecutive(return_counts=True)[1]
    return lengths.int(), (lengths.cumsum(0) - lengths).int()


def test_pooling_and_its_gradient(device):
    sizes = b, d, h, w = 2, 3, 4, 5
    cells = torch.stack([torch.randint(size, (90,)) for size in (h, w, d, b)], dim=1)
    ranks, order = (cells @ torch.tensor([w * d * b, d * b, b, 1])).sort()
    cells = cells[order].int()
    x = torch.randn(90, 6)
    grad = torch.randn(*sizes, 6)
    expected = torch.zeros(*sizes, 6)
    for row, (g0, g1, g2, g3) in zip(x, cells.tolist(), strict=True):
        expected[g3, g2, g0, g1] += row

    # The callers' sizes are elements of a tensor.
    geometry = *[each.to(device) for each in (cells, *intervals(ranks))], *torch.tensor(sizes)
    assert_close(pooling.bev_pool_forward(x.to(device), *geometry), expected)
    gradient = pooling.bev_pool_backward(grad.to(device), *geometry)
    assert_equal(gradient, grad[cells[:, 3], cells[:, 2], cells[:, 0], cells[:, 1]])


def test_an_interval_goes_to_the_cell_of_its_first_row():
    x = torch.tensor([[1.0], [2], [4], [8], [16]])
    cells = torch.tensor([[0, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 0]]).int()
    geometry = cells, torch.tensor([2, 1, 1]).int(), torch.tensor([0, 3, 4]).int(), 1, 1, 1, 2
    assert pooling.bev_pool_forward(x, *geometry).flatten().tolist() == [16, 3]
    grad = torch.tensor([5.0, 7]).view(1, 1, 1, 2, 1)
    assert pooling.bev_pool_backward(grad, *geometry).flatten().tolist() == [7, 7, 0, 0, 5]


def test_pooling_by_depth_and_its_gradients(device):
    depth = torch.rand(1, 2, 5, 3, 4, requires_grad=True)
    feat = torch.randn(1, 2, 3, 4, 6, requires_grad=True)
    grad = torch.randn(1, 1, 4, 4, 6)
    ranks_depth = torch.randperm(depth.numel())[:80]
    ranks_feat = torch.arange(24).view(1, 2, 1, 3, 4).expand_as(depth).flatten()[ranks_depth]
    ranks_bev = torch.randint(14, (80,))
    terms = depth.flatten()[ranks_depth, None] * feat.view(-1, 6)[ranks_feat]
    expected = torch.zeros(16, 6).index_add(0, ranks_bev, terms).view_as(grad)

    def sorted_by(key):
        ranks = [each[key.argsort()].int() for each in (ranks_depth, ranks_feat, ranks_bev)]
        return [each.to(device) for each in (*ranks, *intervals(key.sort().values))]

    inputs = depth.to(device), feat.to(device)
    out, depth_grad, feat_grad = (torch.zeros(each.shape, device=device) for each in (grad, depth, feat))
    pooling.bev_pool_v2_forward(*inputs, out, *sorted_by(ranks_bev))
    pooling.bev_pool_v2_backward(grad.to(device), depth_grad, feat_grad, *inputs, *sorted_by(ranks_feat))
    assert_close([out, depth_grad, feat_grad], [expected, *torch.autograd.grad(expected, (depth, feat), grad)])


def test_cells_are_x_y_z():
    points = torch.tensor([[2.5, 1.5, 0.5], [9, 0, 0], [0.5, 0.5, 0.5], [2.1, 1.1, 0.1], [2.2, 1.2, 0.2]])
    grid = [1, 1, 1], [0, 0, 0, 3, 2, 1]
    cells = torch.zeros(5, 3, dtype=torch.int32)
    voxels.dynamic_voxelize(points, cells, *grid, 3)
    assert cells.tolist() == [[2, 1, 0], [-1, -1, -1], [0, 0, 0], [2, 1, 0], [2, 1, 0]]

    lists, cells, counts = torch.zeros(3, 2, 3), torch.zeros(3, 3).int(), torch.zeros(3).int()
    assert voxels.hard_voxelize(points, lists, cells, counts, *grid, 2, 3, 3, True) == 2
    assert cells.tolist() == [[2, 1, 0], [0, 0, 0], [0, 0, 0]]
    assert counts.tolist() == [2, 1, 0]
    assert_equal(lists[0], points[[0, 3]])


def test_cells_compile_into_one_graph_for_any_number_of_points():
    def cells_of(points):
        cells = points.new_zeros((points.shape[0], 3), dtype=torch.int32)
        voxels.dynamic_voxelize(points, cells, [0.5] * 3, [0, 0, 0, 1, 1, 1])
        return cells

    assert_compiles(cells_of, [(torch.rand(count, 4),) for count in (20, 13, 17)], fullgraph=True)


def test_pooling_compiles_for_changing_sizes():
    def pooled(x, cells, lengths, starts):
        grid = pooling.bev_pool_forward(x, cells, lengths, starts, 1, 1, x.shape[0], 1)
        return grid, pooling.bev_pool_backward(grid, cells, lengths, starts, 1, 1, x.shape[0], 1)

    def arguments(count):
        ranks = torch.randint(count, (count,)).sort().values
        return torch.randn(count, 2), torch.nn.functional.pad(ranks[:, None], (0, 3)).int(), *intervals(ranks)

    assert_compiles(pooled, [arguments(count) for count in (20, 13, 17)])


def test_the_voxel_layer_is_supplied_only_where_its_order_is_known(tmp_path, monkeypatch):
    for package in ("bevfusion", "other_fork"):
        (tmp_path / "some_projects" / package / "ops/voxel").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path)
    driveops.compat.install("bevfusion")
    supplied = importlib.import_module("some_projects.bevfusion.ops.voxel.voxel_layer")
    assert supplied.hard_voxelize is voxels.hard_voxelize
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("some_projects.other_fork.ops.voxel.voxel_layer")
