"""Each lane is a pair, and follows `reference.py` in f64. Outlines come as tables, with a column for each."""

import math
import sys
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.plan import MOST_LANES
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, Vector, absolute, flag_bits, lanes, load, splat, store, where
from driveops.ops._shared.boxes.cpu_geometry import maximum, minimum
from driveops.ops.boxes.quadrilaterals import plan as cpu_plan
from driveops.ops.boxes.quadrilaterals.cpu_table import AREA, BOTTOM, LEFT, RIGHT, SLOPE, TOP, X, Y, make_table
from driveops.ops.boxes.quadrilaterals.reference import NOISE

_NOISE = NOISE * sys.float_info.epsilon


class Outlines(NamedTuple):
    """Those of one vector's lanes."""

    table: Buffer  # From the first lane's column on.
    pitch: int
    filled: int  # How many lanes. With 0, all of them hold the first outline.


class Edge(NamedTuple):
    start: Vector  # Its x,
    end: Vector
    y: Vector  # and its y at the start.
    slope: Vector


def quadrilateral_iou(output: Tensor, a: Tensor, b: Tensor, aligned: bool) -> None:
    plan = cpu_plan.quadrilateral_iou(settings.current_platform(), a, b, aligned)
    results = Scratch(MOST_LANES, torch.float64)
    _fill_pairs(plan, *make_table(a), *make_table(b), aligned, output, results)


@kernel
def _fill_pairs(
    share: Share, a: Buffer, rows: int, b: Buffer, columns: int, aligned: int, output: Buffer, results: Buffer
) -> None:
    """Fills (rows, columns) `output`; or, if `aligned`, its one row.

    A vector of IoUs goes through `results`, which is f64, on its way to the output's own dtype.
    """
    fill_row(output + share.start, 0.0, share.stop - share.start)
    for row in range(share.start // columns, (share.stop - 1) // columns + 1):
        stop = min(columns, share.stop - row * columns)
        for first in range(max(0, share.start - row * columns), stop, lanes(b)):
            count = min(lanes(b), stop - first)
            own = Outlines(a + first, rows, count) if aligned else Outlines(a + row, rows, 0)
            others = Outlines(b + first, columns, count)
            are_near = _bounds_meet(own, others)
            if flag_bits(are_near):
                store(results, 0, where(are_near, _iou(own, others), 0.0))
                for lane in range(count):
                    output[row * columns + first + lane] = results[lane]


@inline
def _field(outlines: Outlines, row: int) -> Vector:
    if outlines.filled == 0:
        return splat(outlines.table, outlines.table[row * outlines.pitch])
    return load(outlines.table, row * outlines.pitch, outlines.filled, math.nan)


@inline
def _bounds_meet(a: Outlines, b: Outlines) -> Vector:
    along_x = (_field(a, LEFT) < _field(b, RIGHT)) & (_field(b, LEFT) < _field(a, RIGHT))
    return along_x & (_field(a, BOTTOM) < _field(b, TOP)) & (_field(b, BOTTOM) < _field(a, TOP))


@inline
def _edge(outlines: Outlines, i: int) -> Edge:
    start = _field(outlines, X + i)
    end = _field(outlines, X + (i + 1) % 4)
    return Edge(start, end, _field(outlines, Y + i), _field(outlines, SLOPE + i))


@helper
def _iou(a: Outlines, b: Outlines) -> Vector:
    total = size = splat(b.table, 0.0)
    for i in range(4):
        own = _edge(a, i)
        for j in range(4):
            term = _gap_integral(own, _edge(b, j))
            total += term
            size += absolute(term)
    a_area = _field(a, AREA)
    b_area = _field(b, AREA)
    shared = where(a_area > 0, total, total * -1)
    shared = where(b_area > 0, shared, shared * -1) * -0.5
    is_real = shared > size * _NOISE
    shared = minimum(shared, minimum(absolute(a_area), absolute(b_area)))
    iou = shared / (absolute(a_area) + absolute(b_area) - shared)
    return where(is_real, where(iou > 1, 1.0, iou), 0.0)


@inline
def _gap_integral(a: Edge, b: Edge) -> Vector:
    """∫ |gap| dx where both edges exist; negative if they run opposite ways."""
    left = maximum(minimum(a.start, a.end), minimum(b.start, b.end))
    right = minimum(maximum(a.start, a.end), maximum(b.start, b.end))
    first = (a.y - b.y) + (a.slope * (left - a.start) - b.slope * (left - b.start))
    last = (a.y - b.y) + (a.slope * (right - a.start) - b.slope * (right - b.start))
    both = absolute(first) + absolute(last)
    twice_mean = where(first * last < 0, (first * first + last * last) / both, both)
    integral = where(left < right, (right - left) * twice_mean * 0.5, 0.0)
    integral = where(a.start < a.end, integral, integral * -1)
    return where(b.start < b.end, integral, integral * -1)
