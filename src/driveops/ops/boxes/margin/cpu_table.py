"""A table of the boxes grown by their margin. What two of those share contains the polygon."""

import math

import numpy as np
import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, load, splat
from driveops.ops._shared.boxes.cpu_table import (
    COS,
    FIELDS,
    SIN,
    Rows,
    Table,
    X,
    Y,
    plan_table,
    read_footprint,
    value_at,
    write_box,
)
from driveops.ops.boxes.margin.cpu_polygon import Rectangle
from driveops.ops.boxes.margin.reference import SMALLEST_UNION

# Further rows of the table: a box's sides and area without the margin, and its `_slack`.
DX, DY, AREA, SLACK = range(FIELDS, FIELDS + 4)
ALL_FIELDS = SLACK + 1
_ROUNDING = 1e-9  # Far more than f64 makes of a position.


def make_table(boxes: Tensor, margin: float) -> tuple[Table, Tensor]:
    """Flat (13, N) in f64, of (N, 7) or (N, 5) boxes; and their (N,) areas again, in the boxes' compute dtype."""
    rows = Rows(*boxes.shape, *boxes.stride())
    table = memory.empty(ALL_FIELDS * rows.boxes, torch.float64)
    areas = memory.empty(rows.boxes, compute_dtype(boxes.dtype))
    _tabulate(plan_table(rows.boxes), boxes, rows, float(margin), table, areas)
    return Table(table, ALL_FIELDS, rows.boxes), areas


@kernel
def _tabulate(share: Share, boxes: Buffer, rows: Rows, margin: float, table: Buffer, areas: Buffer) -> None:
    pitch = rows.boxes
    for row in range(share.start, share.stop):
        x, y, dx, dy, yaw = read_footprint(boxes + row * rows.row_stride, rows)
        grown_x = np.float32(abs(dx) + 2 * margin)  # As the reference has them.
        grown_y = np.float32(abs(dy) + 2 * margin)
        column = table + row
        write_box(column, pitch, x, y, 0, grown_x, grown_y, 1, yaw)  # type: ignore[arg-type]
        areas[row] = dx * dy
        column[DX * pitch] = dx
        column[DY * pitch] = dy
        column[AREA * pitch] = areas[row]
        column[SLACK * pitch] = _slack(x, y, dx, dy, margin)


@inline
def _slack(x: float, y: float, dx: float, dy: float, margin: float) -> float:
    """The most that the margin adds to an area that the box shares: the margin times its grown outline.

    It is infinite for a box whose polygons may lack corners of the true shared area, or whose unions may be replaced.
    """
    has_area = dx > 0 and dx * dy > SMALLEST_UNION
    is_resolved = margin > (abs(x) + abs(y) + dx + dy) * _ROUNDING
    return 2 * (dx + dy + 4 * margin) * margin if has_area and is_resolved else math.inf


@inline
def load_field(table: Table, field: int, first: int, count: int) -> Vector:
    return load(table.values, field * table.pitch + first, count)


@inline
def repeat_field(table: Table, field: int, column: int) -> Vector:
    return splat(table.values, value_at(table, field, column))


@inline
def rectangle(table: Table, column: int) -> Rectangle:
    return Rectangle(
        x=value_at(table, X, column),
        y=value_at(table, Y, column),
        dx=value_at(table, DX, column),
        dy=value_at(table, DY, column),
        cos=value_at(table, COS, column),
        sin=value_at(table, SIN, column),
    )
