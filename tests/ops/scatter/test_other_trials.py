"""The trials of the steps and configurations that no record's small arguments reach."""

import pytest
import torch

import driveops
from driveops.ops.bev.intervals import points_of_intervals
from tests.ops.record import as_list
from tests.support import assert_close

pytestmark = [pytest.mark.gpu_only, pytest.mark.slow]

ops = torch.ops.driveops
CALLS = {
    "group_cells": lambda rows, index: ops.group_cells(index[:, None]),
    "scatter_argmax": lambda rows, index: ops.scatter_argmax(rows, index, 3),
    "scatter_reduce": lambda rows, index: ops.scatter_reduce(rows, index, 3, "max"),
    "scatter_reduce_backward": lambda rows, index: ops.scatter_reduce_backward(rows[:3], rows, index, 3, "max", [True]),
    "scatter_listed": lambda rows, index: driveops.dynamic_scatter(rows[:, :0], index[:, None], "sum"),
    "number_cells": lambda rows, index: ops.number_cells(index[:, None].expand(-1, 5), [3] * 5),
    "hard_voxelize": lambda rows, index: driveops.hard_voxelize(rows, (1e-3,) * 3, (-2, -2, -2, 2, 2, 2), 2),
    "sum_links_into_planes": lambda rows, index: ops.sum_links_into_planes(rows, None, None, index, None, None, 2, 2),
    "interval_points": lambda rows, index: points_of_intervals(index, index, index, 3),
}


@pytest.mark.parametrize("name", CALLS)
def test_passes_in_strict_mode(name, device, guarded):
    arguments = (torch.randn(9, 200, device=device).half(), torch.randint(3, (9,), device=device).int())
    with guarded("strict") as folder:
        results = as_list(CALLS[name](*arguments))
    with driveops.backend("reference"):
        assert_close(results, as_list(CALLS[name](*arguments)))
    assert list(folder.glob(f"{name}-*.verdict"))
