import math
from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import Launch, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform

POINTS = 128  # Of one step.
CELLS = 32  # Of one program, which notes in the bits of a word which of them are taken.
TARGETS = 32
CANDIDATES = 16


def cube_neighbours(platform: Platform, points: Tensor, queries: Tensor, *_: Any) -> Launch:
    """One warp a query, so that putting its neighbours in order needs no barrier."""
    return launch(queries.shape[:-1].numel(), warps=1, POINTS=POINTS)


def first_in_cells(
    platform: Platform,
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    radius: float,
    ball: bool,
    grid: list[int],
    *_: Any,
) -> Launch:
    return launch(queries.shape[:-1].numel() * ceil_div(math.prod(grid), CELLS), warps=1, POINTS=POINTS, CELLS=CELLS)


def three_nearest_in_runs(platform: Platform, points: Tensor, targets: Tensor, *_: Any) -> Launch:
    return launch(targets.shape[0] * ceil_div(targets.shape[1], TARGETS), TARGETS=TARGETS, CANDIDATES=CANDIDATES)
