"""`reference.describe` as a kernel: a table with the fields of an `Outline` as its rows."""

import math

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import streaming_plan
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, cast

# Where the fields begin among the rows.
X, Y, SLOPE, AREA, LEFT, RIGHT, BOTTOM, TOP = 0, 4, 8, 12, 13, 14, 15, 16
_ROWS = 17
_WORK_PER_OUTLINE = 64


def make_table(corners: Tensor) -> tuple[Tensor, int]:
    """Flat (17, outlines) in f64, of (…, 4, 2) corners; and the number of outlines."""
    outlines = corners.shape[:-2].numel()
    table = memory.empty(_ROWS * outlines, torch.float64)
    plan = streaming_plan("outline", outlines, _WORK_PER_OUTLINE, settings.current_platform())
    _tabulate(plan, corners.contiguous(), outlines, table)
    return table, outlines


@kernel
def _tabulate(share: Share, corners: Buffer, pitch: int, table: Buffer) -> None:
    for outline in range(share.start, share.stop):
        at = corners + 8 * outline
        x = (cast(table, at[0]), cast(table, at[2]), cast(table, at[4]), cast(table, at[6]))
        y = (cast(table, at[1]), cast(table, at[3]), cast(table, at[5]), cast(table, at[7]))
        run = (x[1] - x[0], x[2] - x[1], x[3] - x[2], x[0] - x[3])
        rise = (y[1] - y[0], y[2] - y[1], y[3] - y[2], y[0] - y[3])
        turns = (
            run[0] * rise[1] - rise[0] * run[1],
            run[1] * rise[2] - rise[1] * run[2],
            run[2] * rise[3] - rise[2] * run[3],
            run[3] * rise[0] - rise[3] * run[0],
        )
        crosses_itself = _have_opposite_signs(turns[0], turns[2]) and _have_opposite_signs(turns[1], turns[3])
        area = (turns[0] + turns[2]) / 2
        if crosses_itself or not math.isfinite(area):
            area = 0.0

        column = table + outline
        for corner in range(4):
            column[(X + corner) * pitch] = x[corner]
            column[(Y + corner) * pitch] = y[corner]
            column[(SLOPE + corner) * pitch] = 0.0 if run[corner] == 0 else rise[corner] / run[corner]
        column[AREA * pitch] = area
        column[LEFT * pitch] = math.inf if area == 0 else min(x[0], x[1], x[2], x[3])
        column[RIGHT * pitch] = max(x[0], x[1], x[2], x[3])
        column[BOTTOM * pitch] = min(y[0], y[1], y[2], y[3])
        column[TOP * pitch] = max(y[0], y[1], y[2], y[3])


@inline
def _have_opposite_signs(a: float, b: float) -> bool:
    return (a < 0 and b > 0) or (a > 0 and b < 0)
