"""For each box of `a`, those of `b` that are near it are gathered, and then met a vector at a time.

The polygon is the true shared area unless a corner lies in the other box's margin. Only such pairs, which are few,
have it worked out one by one.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.plan import MOST_LANES, Plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.rows import fill_row, without_lowest_bit
from driveops.cpu.vector import Buffer, Vector, absolute, flag_bits, lanes, load, lowest_bit, store, where
from driveops.ops._shared.boxes.cpu_geometry import (
    are_near,
    are_touching,
    half_axes,
    load_boxes,
    maximum,
    repeat_box,
    shared_area,
    turned_back,
)
from driveops.ops._shared.boxes.cpu_table import Table, copy_column, value_at
from driveops.ops._shared.boxes.table import Box
from driveops.ops.boxes import plan as cpu_plan
from driveops.ops.boxes.margin.cpu_polygon import Polygon, polygon_area, scratch_for_polygon
from driveops.ops.boxes.margin.cpu_table import (
    ALL_FIELDS,
    AREA,
    DX,
    DY,
    SLACK,
    load_field,
    make_table,
    rectangle,
    repeat_field,
)
from driveops.ops.boxes.margin.reference import SMALLEST_UNION

_BOXES_AT_A_TIME = 32  # Whole vectors, whose flags fit an integer.


class Work(NamedTuple):
    """One core's scratch."""

    near: Table  # Up to a vector of boxes of `b`,
    columns: Any  # their places in a row of the output,
    areas: Any  # and the true areas that they share with the box.
    polygon: Polygon


def overlap_with_margin(output: Tensor, a: Tensor, b: Tensor, margin: float) -> None:
    _fill(cpu_plan.box_overlap(settings.current_platform(), a, b), output, a, b, margin)


def iou_with_margin(output: Tensor, a: Tensor, b: Tensor, margin: float) -> None:
    _fill(cpu_plan.box_overlap(settings.current_platform(), a, b), output, a, b, margin, of_union=True)


def aligned_overlap_with_margin(output: Tensor, a: Tensor, b: Tensor, margin: float) -> None:
    _fill(cpu_plan.aligned_box_overlap(settings.current_platform(), a), output, a, b, margin, aligned=True)


def _fill(
    plan: Plan, output: Tensor, a: Tensor, b: Tensor, margin: float, *, aligned: bool = False, of_union: bool = False
) -> None:
    a_table, _ = make_table(a, margin)
    b_table, b_areas = make_table(b, margin)
    b_areas = layout.dense(b_areas, compute_dtype(output.dtype))  # Plain overlaps may mix dtypes.
    work = Work(
        near=Table(Scratch(ALL_FIELDS * MOST_LANES, torch.float64), ALL_FIELDS, pitch=MOST_LANES),
        columns=Scratch(MOST_LANES, torch.int64),
        areas=Scratch(MOST_LANES, torch.float64),
        polygon=scratch_for_polygon(margin),
    )
    _overlaps(plan, a_table, b_table, b_areas, aligned, of_union, output, work)


@kernel
def _overlaps(
    share: Share, a: Table, b: Table, b_areas: Buffer, aligned: int, of_union: int, output: Buffer, work: Work
) -> None:
    """Fills (N, M) `output`, or (N,) if `aligned`, with the shared areas or the IoUs."""
    columns = 1 if aligned else b.pitch
    for row in range(share.start, share.stop):
        grown = repeat_box(a.values, a.pitch, row)
        first_partner = row if aligned else 0
        output_row = output + row * columns
        fill_row(output_row, 0.0, columns)
        gathered = 0
        for first in range(0, columns, _BOXES_AT_A_TIME):
            near = _find_near(grown, b, first_partner + first, columns - first)
            while near:
                column = first + lowest_bit(near)
                near = without_lowest_bit(near)
                copy_column(b, first_partner + column, work.near, gathered, ALL_FIELDS)
                work.columns[gathered] = column
                gathered += 1
                if gathered == lanes(b.values):
                    _meet(a, row, work, gathered, output_row)
                    gathered = 0
        if gathered:
            _meet(a, row, work, gathered, output_row)
        if of_union:
            _divide_by_unions(output_row, value_at(a, AREA, row), b_areas + first_partner, columns)


@inline
def _find_near(box: Box, table: Table, first: int, count: int) -> int:
    """A bit for each of the next `count` boxes, or of `_BOXES_AT_A_TIME` if those are fewer."""
    step = lanes(table.values)
    near = 0
    if count >= _BOXES_AT_A_TIME:  # These loads need no masks.
        for offset in range(0, _BOXES_AT_A_TIME, step):
            near |= flag_bits(are_near(box, table.values, table.pitch, first + offset, step)) << offset
    else:
        for offset in range(0, count, step):
            near |= flag_bits(are_near(box, table.values, table.pitch, first + offset, count - offset)) << offset
    return near


@helper
def _meet(a: Table, row: int, work: Work, count: int, output_row: Buffer) -> None:
    """Writes what a box shares with those of the `count` gathered ones that it touches."""
    near = work.near
    grown = repeat_box(a.values, a.pitch, row)
    grown_others = load_boxes(near.values, near.pitch, 0, count)
    touching = flag_bits(are_touching(grown, grown_others))
    box = _with_sides(grown, repeat_field(a, DX, row), repeat_field(a, DY, row))
    others = _with_sides(grown_others, load_field(near, DX, 0, count), load_field(near, DY, 0, count))
    store(work.areas, 0, shared_area(box, others))

    margin = work.polygon.margin
    are_regular = repeat_field(a, SLACK, row) + load_field(near, SLACK, 0, count) < math.inf
    exact = flag_bits(are_regular & _corners_are_clear(box, others, margin) & _corners_are_clear(others, box, margin))
    while touching:
        lane = lowest_bit(touching)
        touching = without_lowest_bit(touching)
        if (exact >> lane) & 1:
            output_row[work.columns[lane]] = work.areas[lane]
        else:
            output_row[work.columns[lane]] = polygon_area(rectangle(a, row), rectangle(near, lane), work.polygon)


@inline
def _with_sides(box: Box, dx: Vector, dy: Vector) -> Box:
    return Box(box.x, box.y, box.z, dx * 0.5, dy * 0.5, box.half_z, box.cos, box.sin, box.radius)


@inline
def _corners_are_clear(box: Box, frame: Box, margin: float) -> Vector:
    """Whether all the corners of `box` are surely inside `frame`, or surely beyond its margin."""
    x, y = turned_back(box.x - frame.x, box.y - frame.y, frame)
    cos, sin = turned_back(box.cos, box.sin, frame)
    ux, uy, vx, vy = half_axes(box, cos, sin)
    front = _is_clear(x + ux + vx, y + uy + vy, frame, margin) & _is_clear(x + ux - vx, y + uy - vy, frame, margin)
    rear = _is_clear(x - ux + vx, y - uy + vy, frame, margin) & _is_clear(x - ux - vx, y - uy - vy, frame, margin)
    return front & rear


@inline
def _is_clear(x: Vector, y: Vector, frame: Box, margin: float) -> Vector:
    """Of a point in the box's frame."""
    beyond = maximum(absolute(x) - frame.half_x, absolute(y) - frame.half_y)
    rounding = margin / 16  # A box with a finite slack rounds by far less.
    return (beyond < -rounding) | (beyond > margin + rounding)


@inline
def _divide_by_unions(shared: Buffer, area: float, other_areas: Buffer, count: int) -> None:
    for first in range(0, count, lanes(shared)):
        values = load(shared, first, count - first)
        unions = load(other_areas, first, count - first) + area - values
        store(shared, first, values / where(unions < SMALLEST_UNION, SMALLEST_UNION, unions), count - first)
