"""`table.make_table` as a kernel. For a few boxes, its two dozen torch operations cost far more than their use."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import Plan, streaming_plan
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, cast
from driveops.ops._shared.boxes.table import FOOTPRINT, Box

FIELDS = len(Box._fields)
_FOOTPRINT_COLUMNS = len(FOOTPRINT)
_WORK_PER_BOX = 64


class Rows(NamedTuple):
    """How a (boxes, columns) tensor lies in memory."""

    boxes: int
    columns: int
    row_stride: int
    column_stride: int


def make_table(boxes: Tensor, dtype: torch.dtype, solid: bool) -> Tensor:
    """Flat (9, boxes) of (…, 7 + E) or (…, 5) boxes, in f32 or f64 and no narrower than they are."""
    if boxes.dim() != 2:
        boxes = boxes.reshape(boxes.shape[:-1].numel(), boxes.shape[-1])
    rows = Rows(*boxes.shape, *boxes.stride())
    table = memory.empty(FIELDS * rows.boxes, dtype)
    _tabulate(plan_table(rows.boxes), boxes, rows, solid, table)
    return table


def plan_table(boxes: int) -> Plan:
    return streaming_plan("box", boxes, _WORK_PER_BOX, settings.current_platform())


@kernel
def _tabulate(share: Share, boxes: Buffer, rows: Rows, solid: int, table: Buffer) -> None:
    for row in range(share.start, share.stop):
        describe_box(boxes + row * rows.row_stride, rows, solid, table + row)


@inline
def describe_box(box: Buffer, rows: Rows, solid: int, column: Buffer) -> None:
    """Fills one `column` of a (9, rows.boxes) table, as `table.describe` does."""
    step = rows.column_stride
    has_z = rows.columns > _FOOTPRINT_COLUMNS
    sides = box + (3 if has_z else 2) * step
    one = cast(column, 1)
    x = cast(column, box[0])
    y = cast(column, box[step])
    z = cast(column, box[2 * step]) if solid else cast(column, 0)
    dx = cast(column, sides[0])
    dy = cast(column, sides[step])
    dz = cast(column, sides[2 * step]) if solid else one
    yaw = cast(column, sides[(3 if has_z else 2) * step])

    is_valid = dx > 0 and dy > 0 and dz > 0
    for value in (x, y, z, dx, dy, dz, yaw):
        is_valid &= math.isfinite(value)
    if not is_valid:
        x = y = z = dx = dy = dz = yaw = one
    angle = yaw * 1.0  # In f64, so that every device rounds to the same f32.
    radius = math.hypot(dx, dy) / 2 if is_valid else -math.inf

    pitch = rows.boxes
    column[0] = x
    column[pitch] = y
    column[2 * pitch] = z
    column[3 * pitch] = dx / 2
    column[4 * pitch] = dy / 2
    column[5 * pitch] = dz / 2
    column[6 * pitch] = math.cos(angle)
    column[7 * pitch] = math.sin(angle)
    column[8 * pitch] = radius
