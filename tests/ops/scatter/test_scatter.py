import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driveops
from driveops.data import read_frame
from tests.support import assert_close, assert_equal


def test_by_hand(device):
    src = torch.tensor([-3.0, 5.0, -1.0, 9.0, -1.0, -math.inf], device=device, requires_grad=True)
    index = torch.tensor([2, 0, 2, -1, 2, 3], device=device)
    assert driveops.scatter_add(src, index).tolist() == [5, 0, -5, -math.inf]
    assert_close(driveops.scatter_mean(src, index, 5), torch.tensor([5, 0, -5 / 3, -math.inf, 0]))
    values, rows = driveops.scatter_max(src, index)
    assert (values.tolist(), rows.tolist()) == ([5, 0, -1, -math.inf], [1, -1, 2, 5])
    values.backward(torch.tensor([1.0, 2.0, 4.0, 8.0], device=device))
    assert src.grad.tolist() == [0, 1, 4, 0, 0, 8]


@given(st.integers(1, 90), st.integers(1, 20), st.sampled_from([(0, 1), (math.nan, 0, 1, 2, -math.inf)]))
def test_max_is_torchs_for_each_group(device, count, width, values):
    src = torch.tensor(values).float()[torch.randint(len(values), (count, width))].requires_grad_()
    index = torch.randint(3, (count,)).unique(return_inverse=True)[1]
    members = [(index == group).nonzero()[:, 0] for group in range(index.max() + 1)]
    best = [src[each].max(dim=0) for each in members]
    expected = torch.stack([each.values for each in best])
    ours, rows = driveops.scatter_max(src.to(device), index.to(device))
    assert_equal(
        (ours, rows), (expected, torch.stack([m[each.indices] for m, each in zip(members, best, strict=True)]))
    )
    grad = torch.rand_like(expected)
    assert_equal(torch.autograd.grad(ours, src, grad.to(device)), torch.autograd.grad(expected, src, grad))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_dynamic_scatter_is_unique_and_scatter_reduce(reduce, device):
    features, cells = torch.randn(200, 5), torch.randint(-1, 4, (200, 4)).int()
    kept = (cells >= 0).all(dim=1)
    distinct, inverse = cells[kept].unique(dim=0, return_inverse=True)
    expected = torch.zeros(len(distinct), 5).scatter_reduce(
        0, inverse[:, None].expand(-1, 5), features[kept], reduce.replace("max", "amax"), include_self=False
    )
    voxel = torch.full((200,), -1).masked_scatter(kept, inverse)
    assert_close(driveops.dynamic_scatter(features.to(device), cells.to(device), reduce), (expected, distinct, voxel))


def test_a_million_points_in_one_voxel_keep_their_precision():
    src = 1 + torch.rand(1_000_000, 1)
    assert_close(driveops.scatter_mean(src, torch.zeros(len(src)).long()), src.double().mean(0, keepdim=True).float())


def test_pillars_by_hand(device):
    features, cells = (
        torch.tensor([[1.0, 2], [3, 4]], device=device),
        torch.tensor([[2, 0, 0], [0, 1, 0]], device=device),
    )
    canvas = driveops.pillars_to_bev(features, cells, (3, 2))
    assert canvas.tolist() == [[[[0, 0, 1], [3, 0, 0]], [[0, 0, 2], [4, 0, 0]]]]


@pytest.mark.parametrize("corner", [(0, 2**31 - 2), (0, 2**31 - 1), (2**20, 2**41), (2**31, 2**32), (0, 2**63 - 1)])
def test_cells_at_the_limits_of_a_key(corner, device):
    cells = torch.tensor([corner, (0, 1), (-1, 0), corner, (0, 0)], device=device)
    features, distinct, voxel = driveops.dynamic_scatter(torch.arange(5.0, device=device)[:, None], cells, "sum")
    assert distinct.tolist() == [[0, 0], [0, 1], list(corner)]
    assert (features.tolist(), voxel.tolist()) == ([[4], [1], [3]], [2, 1, -1, 2, 0])


@pytest.mark.gpu_only
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_the_steps_of_a_program_exported_on_the_cpu(reduce, device):
    """On a GPU the public functions take other steps."""
    ops = torch.ops.driveops
    features = torch.randn(90, 3, device=device, requires_grad=True)
    cells = torch.randint(-1, 3, (90, 2), device=device)

    def steps():
        distinct, voxel = ops.group_cells(cells)
        reduced = ops.scatter_reduce(features, voxel, len(distinct), reduce)
        winners = ops.scatter_argmax(features, voxel, len(distinct))
        return distinct, voxel, reduced, winners, *torch.autograd.grad(reduced, features, reduced.detach())

    results = steps()
    with driveops.backend("reference"):
        assert_close(results, steps())


def test_the_steps_for_a_gpu_compile_into_one_graph(monkeypatch):
    def pool(features, cells):
        voxels = driveops.dynamic_scatter(features, cells, "mean")
        return voxels.features + driveops.scatter_max(features, voxels.inverse, voxels.cells.shape[0]).values

    def with_gradient(function):
        pooled = function(features, cells)
        return pooled, *torch.autograd.grad(pooled, features, pooled.detach())

    features = torch.randn(40, 3, requires_grad=True)
    cells = torch.randint(-1, 3, (40, 2))
    expected = with_gradient(pool)
    monkeypatch.setattr("driveops.ops.scatter.by_cell.is_on_gpu", lambda tensor: True)
    assert_close(with_gradient(torch.compile(pool, fullgraph=True, backend="aot_eager")), expected)


@pytest.mark.gpu_only
@pytest.mark.slow
def test_a_real_scan_has_the_cpus_voxels(real_data, device):
    points = read_frame(real_data / "nuscenes").points
    with driveops.backend("auto"):
        cells = driveops.dynamic_voxelize(points, (0.2, 0.2, 8), (-51.2, -51.2, -5, 51.2, 51.2, 3))
        expected = driveops.dynamic_scatter(points, cells, "max")
    assert expected.inverse.add(1).bincount()[1:].max() > 128  # Some voxel holds a whole chunk.
    assert_equal(driveops.dynamic_scatter(points.to(device), cells.to(device), "max"), expected)


def test_one_vector_checks_its_index_as_it_goes():
    src = torch.arange(21.0, requires_grad=True)
    index = torch.arange(21) % 4 - 1
    sums = driveops.scatter_add(src, index, 4)
    assert sums.tolist() == [45, 50, 55, 0]
    assert torch.autograd.grad(sums, src, torch.arange(1.0, 5))[0].tolist() == (index + 1).tolist()
    for place, stray in ((3, 4), (20, -2)):
        with pytest.raises(ValueError, match=f"index must be from 0 to 3.*got {stray}"):
            driveops.scatter_add(src, index.index_fill(0, torch.tensor(place), stray), 4)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_few_rows_among_many_groups(reduce):
    src = torch.randn(9, 20)
    index = torch.tensor([999, 5, -1, 5, 0, 999, 70, 5, -1])
    kept = index >= 0
    expected = torch.zeros(1000, 20).scatter_reduce_(
        0, index[kept, None].expand(-1, 20), src[kept], reduce, include_self=False
    )
    torch.testing.assert_close(driveops.scatter_reduce(src, index, 1000, reduce), expected)
    assert index[2] == -1
