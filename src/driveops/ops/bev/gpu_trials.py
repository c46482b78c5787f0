from typing import Any

from torch import Tensor

from driveops.core.trial import Source, Trial
from driveops.ops._shared.links.gpu_plan import POINTS


def _cells(source: Source, cells: Tensor, _: list[int]) -> tuple[Any, ...]:
    """Some lie beyond each end of each axis."""
    return source.integers(-1, 12, source.programs * POINTS - 1, cells.shape[-1], dtype=cells.dtype), [8, 9, 10, 11]


def _intervals(source: Source, cells: Tensor, starts: Tensor, lengths: Tensor, _: int) -> tuple[Any, ...]:
    """They overlap, share cells, and overhang both the points and the grid."""
    count = source.programs * POINTS - 1
    cells = source.integers(-9, count + 9, count, dtype=cells.dtype)
    starts = source.integers(-9, count + 9, count, dtype=starts.dtype)
    return cells, starts, source.integers(-1, 7, count, dtype=lengths.dtype), count


interval_points = Trial(configuration=lambda *_: (), make=_intervals)
number_bev_cells = Trial(configuration=lambda cells, _: cells.shape[-1], make=_cells)
number_lift_splat_cells = Trial(configuration=lambda *_: (), make=_cells)
