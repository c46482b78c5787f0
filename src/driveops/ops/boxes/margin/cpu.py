"""A table holds the boxes with their margin, which rule most pairs out. For the others, the polygon is worked out."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.plan import Plan
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.vector import Buffer, flag_bits, lanes, load, lowest_bit
from driveops.ops._shared.boxes.cpu_geometry import are_near, load_boxes, repeat_box, shared_area
from driveops.ops._shared.boxes.cpu_table import FIELDS, make_table
from driveops.ops._shared.boxes.table import Box
from driveops.ops.boxes import plan
from driveops.ops.boxes.cpu_nms import Table, suppress, value_at
from driveops.ops.boxes.cpu_ranking import one_run
from driveops.ops.boxes.margin import reference
from driveops.ops.boxes.margin.reference import SMALLEST_UNION

_Point = tuple[float, float]

_X, _Y, _COS, _SIN = (Box._fields.index(name) for name in ("x", "y", "cos", "sin"))
_DX, _DY, _AREA = range(len(Box._fields), len(Box._fields) + 3)  # Further rows of the table, without the margin.
_MOST_VERTICES = 24  # Each side crosses each other side, and every corner counts.
_ROUNDING = 1e-5  # Far more than f32 makes of an area.


class Polygon(NamedTuple):
    """One core's scratch, and the margin."""

    xs: Buffer
    ys: Buffer
    angles: Buffer
    margin: float


class Rectangle(NamedTuple):
    x: float
    y: float
    dx: float
    dy: float
    cos: float
    sin: float


def overlap_with_margin(output: Tensor, a: Tensor, b: Tensor, margin: float) -> None:
    _fill_overlaps(plan.box_overlap(settings.current_platform(), a, b), output, a, b, margin, aligned=False)


def aligned_overlap_with_margin(output: Tensor, a: Tensor, b: Tensor, margin: float) -> None:
    _fill_overlaps(plan.aligned_box_overlap(settings.current_platform(), a), output, a, b, margin, aligned=True)


def nms_with_margin(boxes: Tensor, iou_threshold: float, margin: float) -> Tensor:
    if not iou_threshold >= 0:  # Then it does not matter where the boxes are.
        return reference.nms_with_margin(boxes, iou_threshold, margin)
    table = _tabulate(boxes, margin)
    return suppress(table, table[_AREA], one_run(len(boxes)), iou_threshold, _is_beaten, _polygon(margin)).nonzero()[
        :, 0
    ]


def _tabulate(boxes: Tensor, margin: float) -> Tensor:
    """(12, N) in f64."""
    areas = (boxes[:, 2] * boxes[:, 3]).double()
    grown = make_table(reference.with_margin(boxes.double(), margin), torch.float64, solid=False)
    return torch.cat((grown.view(FIELDS, len(boxes)), boxes[:, 2:4].T.double(), areas[None]))


def _polygon(margin: float) -> Polygon:
    vertices = Scratch(_MOST_VERTICES, torch.float64)
    return Polygon(xs=vertices, ys=vertices, angles=vertices, margin=float(margin))  # type: ignore[arg-type]


def _fill_overlaps(work: Plan, output: Tensor, a: Tensor, b: Tensor, margin: float, aligned: bool) -> None:
    boxes = torch.cat((a.double(), b.double()))
    table = _tabulate(boxes, margin)
    # The grown boxes have been rounded to f32, and the polygon is that of the boxes as they came.
    table[_X : _Y + 1] = boxes[:, :2].T
    torch.cos(boxes[:, 4], out=table[_COS])
    torch.sin(boxes[:, 4], out=table[_SIN])
    _overlaps(work, Table(table, *table.shape), len(a), aligned, _polygon(margin), output)  # type: ignore[arg-type]


@kernel
def _overlaps(share: Share, table: Table, rows: int, aligned: int, polygon: Polygon, output: Buffer) -> None:
    """The table has the `rows` boxes of a, and then those of b. Each row meets all of those, or only its partner."""
    columns = 1 if aligned else table.pitch - rows
    for row in range(share.start, share.stop):
        grown = repeat_box(table.values, table.pitch, row)
        partners = rows + row if aligned else rows
        for column in range(columns):
            output[row * columns + column] = 0
        for first in range(0, columns, lanes(table.values)):
            near = flag_bits(are_near(grown, table.values, table.pitch, partners + first, columns - first))
            while near:
                column = first + lowest_bit(near)
                near &= near - 1
                shared = _polygon_area(_rectangle(table, row), _rectangle(table, partners + column), polygon)
                output[row * columns + column] = shared


@inline
def _is_beaten(table: Table, column: int, rivals: Table, count: int, threshold: float, polygon: Polygon) -> bool:
    grown = repeat_box(table.values, table.pitch, column)
    area = value_at(table, _AREA, column)
    share_needed = (1 - 1 / (1 + threshold)) * (1 - _ROUNDING)  # Of the two areas together.
    for first in range(0, count, lanes(rivals.values)):
        if not flag_bits(are_near(grown, rivals.values, rivals.pitch, first, count - first)):
            continue
        rivals_grown = load_boxes(rivals.values, rivals.pitch, first, count - first)
        most_shared = shared_area(rivals_grown, grown)
        areas = load(rivals.values, _AREA * rivals.pitch + first, count - first) + area
        rounding = (rivals_grown.half_x * rivals_grown.half_y + grown.half_x * grown.half_y) * _ROUNDING
        candidates = flag_bits(most_shared > 0) & ~flag_bits(most_shared + rounding < areas * share_needed)
        while candidates:
            rival = first + lowest_bit(candidates)
            candidates &= candidates - 1
            # In f32, as the reference has it.
            shared = np.float32(_polygon_area(_rectangle(rivals, rival), _rectangle(table, column), polygon))
            union = np.float32(value_at(rivals, _AREA, rival)) + np.float32(area) - shared
            if union < np.float32(SMALLEST_UNION):
                union = np.float32(SMALLEST_UNION)
            if shared / union > np.float32(threshold):
                return True
    return False


@inline
def _rectangle(table: Table, column: int) -> Rectangle:
    return Rectangle(
        x=value_at(table, _X, column),
        y=value_at(table, _Y, column),
        dx=value_at(table, _DX, column),
        dy=value_at(table, _DY, column),
        cos=value_at(table, _COS, column),
        sin=value_at(table, _SIN, column),
    )


@helper
def _polygon_area(a: Rectangle, b: Rectangle, polygon: Polygon) -> float:
    count = _list_vertices(a, b, polygon)
    _sort_round_their_mean(polygon, count)
    twice = 0.0
    for vertex in range(count):
        following = vertex + 1 if vertex + 1 < count else 0
        twice += _cross((polygon.xs[vertex], polygon.ys[vertex]), (polygon.xs[following], polygon.ys[following]))
    return abs(twice) / 2


@inline
def _list_vertices(a: Rectangle, b: Rectangle, polygon: Polygon) -> int:
    """The crossings of the outlines, then the corners that are within the margin of the other box. Says how many."""
    count = 0
    for side in range(4):
        start = _corner(a, side)
        edge = _difference(_corner(a, side + 1), start)
        for other_side in range(4):
            other_start = _corner(b, other_side)
            other_edge = _difference(_corner(b, other_side + 1), other_start)
            offset = _difference(other_start, start)
            along = _cross(offset, other_edge) / _cross(edge, other_edge)
            other_along = _cross(offset, edge) / _cross(edge, other_edge)
            if 0 < along < 1 and 0 < other_along < 1:
                polygon.xs[count] = start[0] + along * edge[0]
                polygon.ys[count] = start[1] + along * edge[1]
                count += 1
    for own, other in ((a, b), (b, a)):
        for number in range(4):
            corner = _corner(own, number)
            if _holds(other, corner, polygon.margin):
                polygon.xs[count] = corner[0]
                polygon.ys[count] = corner[1]
                count += 1
    return count


@inline
def _sort_round_their_mean(polygon: Polygon, count: int) -> None:
    """An insertion sort, which also makes the mean their origin."""
    sum_x = 0.0
    sum_y = 0.0
    for vertex in range(count):
        sum_x += polygon.xs[vertex]
        sum_y += polygon.ys[vertex]
    for vertex in range(count):
        x = polygon.xs[vertex] - sum_x / count
        y = polygon.ys[vertex] - sum_y / count
        angle = _pseudo_angle(x, y)
        place = vertex
        while place and angle < polygon.angles[place - 1]:
            polygon.xs[place] = polygon.xs[place - 1]
            polygon.ys[place] = polygon.ys[place - 1]
            polygon.angles[place] = polygon.angles[place - 1]
            place -= 1
        polygon.xs[place] = x
        polygon.ys[place] = y
        polygon.angles[place] = angle


@inline
def _pseudo_angle(x: float, y: float) -> float:
    """It rises with atan2(y, x), which a kernel would need a library for."""
    size = abs(x) + abs(y)
    return math.copysign(1 - x / size, y) if size else 0.0


@inline
def _corner(box: Rectangle, number: int) -> _Point:
    """Counter-clockwise from the rear right one. Number 4 is that again."""
    u = box.dx * (0.5 if number in (1, 2) else -0.5)
    v = box.dy * (0.5 if number in (2, 3) else -0.5)
    return box.x + (u * box.cos - v * box.sin), box.y + (u * box.sin + v * box.cos)


@inline
def _holds(box: Rectangle, point: _Point, margin: float) -> bool:
    x, y = _difference(point, (box.x, box.y))
    along = x * box.cos + y * box.sin
    beside = y * box.cos - x * box.sin
    return abs(along) < box.dx / 2 + margin and abs(beside) < box.dy / 2 + margin


@inline
def _difference(a: _Point, b: _Point) -> _Point:
    return a[0] - b[0], a[1] - b[1]


@inline
def _cross(a: _Point, b: _Point) -> float:
    return a[0] * b[1] - a[1] * b[0]
