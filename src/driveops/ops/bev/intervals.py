"""BEVDet's form of groups: runs of points, each of which goes to the cell of its first point."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends, is_on_gpu
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.operator import Operator
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops.bev import reference


def points_of_intervals(
    cells: Tensor, interval_starts: Tensor, interval_lengths: Tensor, size: int
) -> tuple[Tensor | None, Tensor]:
    """The (E,) points that the (I,) intervals cover, and the cell that each goes to, from the (R,) points' `cells`.

    An interval is cut off at the last point, and dropped if it starts at none. Of two with one cell, the later stays.
    One whose cell is not among the `size` of the grid may be dropped too. The points may be None, for all in order.
    """
    for name, tensor in (("interval_starts", interval_starts), ("interval_lengths", interval_lengths)):
        checks.shape(name, tensor, (interval_starts.numel(),), "(I,)")
    starts, lengths = (
        each if each.dtype in checks.INTEGERS else each.long() for each in (interval_starts, interval_lengths)
    )
    if is_on_gpu(cells):
        points, targets = _INTERVAL_POINTS.call(cells, starts, lengths, size)
        return points, targets
    if is_plain_cpu_call(cells, starts, lengths) and _ARE_RUNS.call(cells, starts, lengths, size):
        return None, cells
    return reference.covered_points(cells, starts, lengths)


def of_points(values: Tensor, points: Tensor | None) -> Tensor:
    """The (R,) values at the points from `points_of_intervals`."""
    return values if points is None else values[points]


def _check(cells: Tensor, interval_starts: Tensor, interval_lengths: Tensor, size: int) -> None:
    checks.rank("cells", cells, 1, "(R,)")
    checks.dtype("cells", cells, checks.INTEGERS)
    checks.same_device("cells", cells, interval_starts=interval_starts, interval_lengths=interval_lengths)
    for name, tensor in (("interval_starts", interval_starts), ("interval_lengths", interval_lengths)):
        checks.dtype(name, tensor, checks.INTEGERS)
        checks.shape(name, tensor, (interval_starts.numel(),), "(I,)")
    checks.size("size", size)
    checks.fits_memory("grid_size", torch.int64.itemsize * size)


def _allocate(total: int, cells: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return cells.new_empty(total, dtype=torch.int64), cells.new_empty(total)


def _infer_answer(cells: Tensor, *rest: Any) -> Tensor:
    _check(cells, *rest)
    return cells.new_empty((), dtype=torch.int32)


# 1 if the intervals are just the runs of equal cells, and each has a cell of the grid to itself, as models make them.
_ARE_RUNS = Operator(
    "intervals_are_runs(Tensor cells, Tensor interval_starts, Tensor interval_lengths, SymInt size) -> Tensor",
    backends=Backends(__package__, cpu="cpu"),
    infer=_infer_answer,
    reference=reference.intervals_are_runs,
    differentiable=False,
    waits=True,
)
_INTERVAL_POINTS = DataDependentOperator(
    "interval_points(Tensor cells, Tensor interval_starts, Tensor interval_lengths, SymInt size) -> (Tensor, Tensor)",
    backends=Backends(__package__, gpu="gpu_intervals"),
    check=_check,
    allocate=_allocate,
    reference=reference.interval_points,
)
