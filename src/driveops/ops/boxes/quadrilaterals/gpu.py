"""Each thread has a pair, and follows `reference.py`. It does so in f64, since thin outlines' terms nearly cancel."""

import sys
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, load_f32, program, split
from driveops.ops._shared.boxes.gpu_table import is_finite
from driveops.ops.boxes.quadrilaterals import gpu_plan
from driveops.ops.boxes.quadrilaterals.reference import NOISE

_NOISE = tl.constexpr(NOISE * sys.float_info.epsilon)


class Edge(NamedTuple):
    start: tl.tensor  # Its x,
    end: tl.tensor
    y: tl.tensor  # and its y at the start.
    rise: tl.tensor


def quadrilateral_iou(output: Tensor, a: Tensor, b: Tensor, aligned: bool) -> None:
    plan = gpu_plan.quadrilateral_iou(platform_of(a.device), a, b, aligned)
    columns = 1 if aligned else len(b)
    _fill_pairs(plan, a.contiguous(), b.contiguous(), output.numel(), columns, output, ALIGNED=aligned)


@kernel
def _fill_pairs(
    a: tl.tensor,
    b: tl.tensor,
    pairs: Size,
    columns: Size,
    output: tl.tensor,
    ALIGNED: tl.constexpr,
    PAIRS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of the flattened `output` from (…, 4, 2) `a` and `b`."""
    pair = program(INDEX) * PAIRS + tl.arange(0, PAIRS)
    wanted = pair < pairs
    row, column = split(pair, columns)
    a += 8 * row
    b += 8 * (row if ALIGNED else column)
    are_near = wanted & _spans_meet(a, b, wanted) & _spans_meet(a + 1, b + 1, wanted)
    iou = tl.zeros((PAIRS,), tl.float32)
    if tl.max(are_near.to(tl.int32)) > 0:
        iou = _iou(a, b, are_near).to(tl.float32)
    tl.store(output + pair, iou, mask=wanted)


@triton.jit
def _spans_meet(a: tl.tensor, b: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """Along the axis whose coordinates the pointers begin at."""
    a_low, a_high = _span(a, wanted)
    b_low, b_high = _span(b, wanted)
    return (a_low < b_high) & (b_low < a_high)


@triton.jit
def _span(at: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    low = load_f32(at, wanted)
    high = low
    for corner in tl.static_range(1, 4):
        value = load_f32(at + 2 * corner, wanted)
        low = tl.minimum(low, value)
        high = tl.maximum(high, value)
    return low, high


@triton.jit
def _edge(corners: tl.tensor, i: tl.tensor, wanted: tl.tensor) -> Edge:
    start = corners + 2 * i
    end = corners + 2 * ((i + 1) % 4)
    y = load_f32(start + 1, wanted).to(tl.float64)
    rise = load_f32(end + 1, wanted).to(tl.float64) - y
    return Edge(load_f32(start, wanted).to(tl.float64), load_f32(end, wanted).to(tl.float64), y, rise)


@triton.jit
def _turn(corners: tl.tensor, i: tl.constexpr, wanted: tl.tensor) -> tl.tensor:
    """The cross product of edge i and the next."""
    edge = _edge(corners, i, wanted)
    following = _edge(corners, (i + 1) % 4, wanted)
    return (edge.end - edge.start) * following.rise - edge.rise * (following.end - following.start)


@triton.jit
def _area(corners: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """Negative if the outline runs clockwise, and 0 for one that overlaps nothing."""
    first = _turn(corners, 0, wanted)
    third = _turn(corners, 2, wanted)
    crosses_itself = (first * third < 0) & (_turn(corners, 1, wanted) * _turn(corners, 3, wanted) < 0)
    area = (first + third) * 0.5
    return tl.where(is_finite(area) & ~crosses_itself, area, 0.0)


@triton.jit
def _iou(a: tl.tensor, b: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    total = tl.zeros(wanted.shape, tl.float64)
    size = total
    for i in range(4):
        own = _edge(a, i, wanted)
        for j in range(4):
            term = _gap_integral(own, _edge(b, j, wanted))
            total += term
            size += tl.abs(term)
    a_area = _area(a, wanted)
    b_area = _area(b, wanted)
    shared = tl.where((a_area > 0) == (b_area > 0), total, -total) * -0.5
    shared = tl.where(shared > size * _NOISE, shared, 0.0)
    shared = tl.minimum(shared, tl.minimum(tl.abs(a_area), tl.abs(b_area)))
    return tl.where(shared > 0, shared / (tl.abs(a_area) + tl.abs(b_area) - shared), 0.0)


@triton.jit
def _gap_integral(a: Edge, b: Edge) -> tl.tensor:
    """∫ |gap| dx where both edges exist; negative if they run opposite ways."""
    left = tl.maximum(tl.minimum(a.start, a.end), tl.minimum(b.start, b.end))
    right = tl.minimum(tl.maximum(a.start, a.end), tl.maximum(b.start, b.end))
    a_slope = a.rise / (a.end - a.start)
    b_slope = b.rise / (b.end - b.start)
    first = (a.y - b.y) + (a_slope * (left - a.start) - b_slope * (left - b.start))
    last = (a.y - b.y) + (a_slope * (right - a.start) - b_slope * (right - b.start))
    both = tl.abs(first) + tl.abs(last)
    twice_mean = tl.where(first * last < 0, (first * first + last * last) / both, both)
    integral = tl.where(left < right, (right - left) * twice_mean * 0.5, 0.0)
    return tl.where((a.start < a.end) == (b.start < b.end), integral, -integral)
