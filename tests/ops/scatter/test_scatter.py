import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import driveops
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
