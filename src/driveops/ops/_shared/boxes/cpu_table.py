"""`table.make_table` as a kernel. For a few boxes, its two dozen torch operations cost far more than their use."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import Plan, streaming_plan
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, cast
from driveops.ops._shared.boxes.table import FOOTPRINT, Box, as_rows

FIELDS = len(Box._fields)
X, Y, Z, HALF_X, HALF_Y, HALF_Z, COS, SIN, RADIUS = range(FIELDS)  # The rows of a table.
_FOOTPRINT_COLUMNS = len(FOOTPRINT)
_WORK_PER_BOX = 64


class Rows(NamedTuple):
    """How a (boxes, columns) tensor lies in memory."""

    boxes: int
    columns: int
    row_stride: int
    column_stride: int


class Table(NamedTuple):
    """Boxes as columns. The rows are the fields of `Box`, and then any that a kernel adds."""

    values: Any  # (fields, pitch): a tensor here, and a buffer in a kernel.
    fields: int
    pitch: int


def make_table(boxes: Tensor, dtype: torch.dtype, solid: bool) -> Tensor:
    """Flat (9, boxes) of (…, 7 + E) or (…, 5) boxes, in f32 or f64 and no narrower than they are."""
    boxes = as_rows(boxes)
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
    x, y, dx, dy, yaw = read_footprint(box, rows)
    z = box[2 * rows.column_stride] if solid else 0
    dz = box[5 * rows.column_stride] if solid else 1
    write_box(column, rows.boxes, x, y, z, dx, dy, dz, yaw)


@inline
def read_footprint(box: Buffer, rows: Rows) -> tuple[float, float, float, float, float]:
    """x, y, dx, dy and yaw as they are given."""
    step = rows.column_stride
    if rows.columns == _FOOTPRINT_COLUMNS:
        return box[0], box[step], box[2 * step], box[3 * step], box[4 * step]
    return box[0], box[step], box[3 * step], box[4 * step], box[6 * step]


@inline
def write_box(
    column: Buffer, pitch: int, x: float, y: float, z: float, dx: float, dy: float, dz: float, yaw: float
) -> None:
    """Fills one `column` of a (9, pitch) table, from a box's parameters."""
    x, y, z = cast(column, x), cast(column, y), cast(column, z)
    dx, dy, dz = cast(column, dx), cast(column, dy), cast(column, dz)
    yaw = cast(column, yaw)
    is_valid = dx > 0 and dy > 0 and dz > 0
    for value in (x, y, z, dx, dy, dz, yaw):
        is_valid &= math.isfinite(value)
    if not is_valid:
        x = y = z = dx = dy = dz = yaw = cast(column, 1)
    angle = yaw * 1.0  # In f64, so that every device rounds to the same f32.

    column[X * pitch] = x
    column[Y * pitch] = y
    column[Z * pitch] = z
    column[HALF_X * pitch] = dx / 2
    column[HALF_Y * pitch] = dy / 2
    column[HALF_Z * pitch] = dz / 2
    column[COS * pitch] = math.cos(angle)
    column[SIN * pitch] = math.sin(angle)
    column[RADIUS * pitch] = math.hypot(dx, dy) / 2 if is_valid else -math.inf


@inline
def value_at(table: Table, field: int, column: int) -> float:
    return table.values[field * table.pitch + column]


@inline
def copy_column(source: Table, column: int, target: Table, place: int, fields: int) -> None:
    """The loop is unrolled if `fields` is a constant."""
    for field in range(fields):
        target.values[field * target.pitch + place] = value_at(source, field, column)
