"""The overlaps' gradients, without atomics.

The area grows as the part of one outline that lies in the other box moves outwards. Where two sides coincide, each gets
half of what it would get inside, as on the CPU.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.gradient import unpack
from driveops.core.plan import ceil_div
from driveops.gpu.kernel import Size, kernel, load_f32, program, split
from driveops.gpu.layout import filling
from driveops.ops._shared.boxes.gpu_geometry import (
    any_of,
    are_near,
    clamp,
    relative_yaw,
    shared_area,
    shared_height,
    step_below,
    sum_of_volumes,
    turned_back,
    within_slab,
)
from driveops.ops._shared.boxes.gpu_table import is_finite, load_boxes, make_table, read_boxes
from driveops.ops._shared.boxes.table import Box, as_rows
from driveops.ops.boxes import gpu_plan

_SMALLEST_UNION = tl.constexpr(1e-30)  # The reciprocal of a smaller one could overflow.


class _Shared(NamedTuple):
    """What the gradients of a pair's two boxes have in common."""

    meet: tl.tensor  # Elsewhere the other fields mean nothing.
    grad_area: tl.tensor
    grad_height: tl.tensor
    grad_volume: tl.tensor  # Of either box's own.


def box_overlap_backward(
    gradients: list[Tensor], grad: Tensor, a: Tensor, b: Tensor, measure: str, needed: list[bool]
) -> None:
    grad_a, grad_b = unpack(gradients, needed)
    a_table = make_table(a, solid=measure == "iou_3d")
    b_table = make_table(b, solid=measure == "iou_3d")
    if grad_a is not None:
        _gradient_of_first(grad_a, grad, a_table, b_table, measure)
    if grad_b is not None:  # Every measure is symmetric.
        _gradient_of_first(grad_b, grad.T, b_table, a_table, measure)


def _gradient_of_first(grad_a: Tensor, grad: Tensor, a_table: Tensor, b_table: Tensor, measure: str) -> None:
    rows, columns = grad.shape
    parts = grad.new_empty((ceil_div(columns, gpu_plan.PART_COLUMNS), *grad_a.shape), dtype=torch.float32)
    plan = gpu_plan.partial_gradients(rows, len(parts))
    _sum_part(
        plan, a_table, b_table, rows, columns, grad, *grad.stride(), parts, A_COLUMNS=grad_a.shape[1], MEASURE=measure
    )
    with filling(grad_a, torch.float32) as sums:
        torch.sum(parts, dim=0, out=sums)


def aligned_box_overlap_backward(
    gradients: list[Tensor], grad: Tensor, a: Tensor, b: Tensor, measure: str, needed: list[bool]
) -> None:
    grad_a, grad_b = unpack(gradients, needed)
    plan = gpu_plan.aligned_box_overlap(platform_of(a.device), a)
    a = as_rows(a)
    b = as_rows(b)
    grad = grad.reshape(len(a))
    with filling(grad_a) as dense_a, filling(grad_b) as dense_b:
        _aligned_gradients(
            plan,
            a,
            *a.stride(),
            b,
            *b.stride(),
            len(a),
            grad,
            grad.stride(0),
            dense_a,
            dense_b,
            A_COLUMNS=a.shape[1],
            B_COLUMNS=b.shape[1],
            MEASURE=measure,
        )


@kernel
def _sum_part(
    a: tl.tensor,
    b: tl.tensor,
    rows: Size,
    columns: Size,
    grad: tl.tensor,
    row_stride: Size,
    column_stride: Size,
    parts: tl.tensor,
    A_COLUMNS: tl.constexpr,
    MEASURE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PART_COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Sums the gradients of some boxes of table `a` over one part of table `b`, into (parts, rows, A_COLUMNS)."""
    part, row_block = split(program(INDEX), tl.cdiv(rows, ROWS))
    row = row_block * ROWS + tl.arange(0, ROWS)[:, None]
    own = load_boxes(a, rows, row, row < rows)
    zero = tl.zeros((ROWS, COLUMNS), tl.float32)
    sums = (zero, zero, zero, zero, zero, zero, zero)
    start = part * PART_COLUMNS
    for first in range(start, tl.minimum(start + PART_COLUMNS, columns), COLUMNS):
        column = tl.cast(first, INDEX) + tl.arange(0, COLUMNS)[None, :]
        other = load_boxes(b, columns, column, column < columns)
        near = are_near(own, other)
        if any_of(near):
            incoming = load_f32(grad + row * row_stride + column * column_stride, near)
            terms = _gradient(own, other, _shared(own, other, near, incoming, MEASURE))
            sums = _added(sums, terms)
    totals: tl.tuple = ()
    for parameter in tl.static_range(len(sums)):
        totals += (tl.sum(sums[parameter], axis=1, keep_dims=True),)
    _store_gradient(parts, part * rows + row, row < rows, totals, A_COLUMNS, MEASURE)


@triton.jit
def _added(sums: tl.tuple, terms: tl.tuple) -> tl.tuple:
    result: tl.tuple = ()
    for parameter in tl.static_range(len(sums)):
        result += (sums[parameter] + terms[parameter],)
    return result


@kernel
def _aligned_gradients(
    a: tl.tensor,
    a_stride: Size,
    a_step: Size,
    b: tl.tensor,
    b_stride: Size,
    b_step: Size,
    pairs: Size,
    grad: tl.tensor,
    grad_stride: Size,
    grad_a: tl.tensor,
    grad_b: tl.tensor,
    A_COLUMNS: tl.constexpr,
    B_COLUMNS: tl.constexpr,
    MEASURE: tl.constexpr,
    PAIRS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (pairs, A_COLUMNS) `grad_a` and of (pairs, B_COLUMNS) `grad_b`. Either may be None."""
    pair = program(INDEX) * PAIRS + tl.arange(0, PAIRS)
    wanted = pair < pairs
    first = read_boxes(a + pair * a_stride, tl.cast(a_step, INDEX), wanted, A_COLUMNS, MEASURE == "iou_3d")
    second = read_boxes(b + pair * b_stride, tl.cast(b_step, INDEX), wanted, B_COLUMNS, MEASURE == "iou_3d")
    shared = _shared(first, second, are_near(first, second), load_f32(grad + pair * grad_stride, wanted), MEASURE)
    if grad_a is not None:
        _store_gradient(grad_a, pair, wanted, _gradient(first, second, shared), A_COLUMNS, MEASURE)
    if grad_b is not None:
        _store_gradient(grad_b, pair, wanted, _gradient(second, first, shared), B_COLUMNS, MEASURE)


@triton.jit
def _store_gradient(
    boxes: tl.tensor,
    row: tl.tensor,
    wanted: tl.tensor,
    gradient: tl.tuple,
    COLUMNS: tl.constexpr,
    MEASURE: tl.constexpr,
) -> None:
    """What `_gradient` gives, into rows of dense (…, COLUMNS) `boxes`. Extra columns get 0."""
    x, y, z, dx, dy, dz, yaw = gradient
    if MEASURE != "iou_3d":
        z = tl.zeros(x.shape, tl.float32)
        dz = z
    values = (x, y, dx, dy, yaw) if COLUMNS == 5 else (x, y, z, dx, dy, dz, yaw)
    for column in tl.static_range(len(values)):
        tl.store(boxes + row * COLUMNS + column, values[column], mask=wanted)
    for extra in range(len(values), COLUMNS):
        tl.store(boxes + row * COLUMNS + extra, tl.zeros(x.shape, tl.float32), mask=wanted)


@triton.jit
def _shared(a: Box, b: Box, near: tl.tensor, grad: tl.tensor, MEASURE: tl.constexpr) -> _Shared:
    """From the gradient of the overlap. Boxes of a table that is not solid have one z and a height of 1."""
    area = shared_area(a, b)
    height = shared_height(a, b)
    meet = near & (area * height > 0)
    if MEASURE == "area":
        grad_shared = grad
        grad_volume = tl.zeros(grad.shape, tl.float32)
    else:
        volumes = sum_of_volumes(a, b)
        union = volumes - area * height
        meet &= (union > _SMALLEST_UNION) & is_finite(union)
        grad_shared = grad * (volumes / union) / union
        grad_volume = -grad * (area * height / union) / union
    return _Shared(meet, grad_shared * height, grad_shared * area, grad_volume)


@triton.jit
def _gradient(a: Box, b: Box, shared: _Shared) -> tl.tuple:
    """By the x, y, z, dx, dy, dz and yaw of `a`."""
    # How much of each side of `a` lies in `b`. u and v lead from a's centre to the middles of its front and left.
    x, y = turned_back(a.x - b.x, a.y - b.y, b.cos, b.sin)
    cos, sin = relative_yaw(a.cos, a.sin, b.cos, b.sin)
    ux, uy = a.half_x * cos, a.half_x * sin
    vx, vy = -a.half_y * sin, a.half_y * cos
    front, front_moment = _side_inside(x + ux, y + uy, -sin, cos, a.half_y, b)
    back, back_moment = _side_inside(x - ux, y - uy, sin, -cos, a.half_y, b)
    left, left_moment = _side_inside(x + vx, y + vy, -cos, -sin, a.half_x, b)
    right, right_moment = _side_inside(x - vx, y - vy, cos, sin, a.half_x, b)

    # The gradients of moving a's top up and its bottom down, and all of it forwards and to its left.
    rise = b.z - a.z
    top = step_below(a.half_z, rise + b.half_z) * shared.grad_height
    bottom = step_below(rise - b.half_z, -a.half_z) * shared.grad_height
    forwards = (front - back) * shared.grad_area
    sideways = (left - right) * shared.grad_area

    grad_x = forwards * a.cos - sideways * a.sin
    grad_y = forwards * a.sin + sideways * a.cos
    grad_dx = (front + back) * shared.grad_area * 0.5 + shared.grad_volume * a.half_y * a.half_z * 4
    grad_dy = (left + right) * shared.grad_area * 0.5 + shared.grad_volume * a.half_x * a.half_z * 4
    grad_dz = (top + bottom) * 0.5 + shared.grad_volume * a.half_x * a.half_y * 4
    grad_yaw = -(front_moment + back_moment + left_moment + right_moment) * shared.grad_area
    return (
        tl.where(shared.meet, grad_x, 0.0),
        tl.where(shared.meet, grad_y, 0.0),
        tl.where(shared.meet, top - bottom, 0.0),
        tl.where(shared.meet, grad_dx, 0.0),
        tl.where(shared.meet, grad_dy, 0.0),
        tl.where(shared.meet, grad_dz, 0.0),
        tl.where(shared.meet, grad_yaw, 0.0),
    )


@triton.jit
def _side_inside(
    x: tl.tensor, y: tl.tensor, along_x: tl.tensor, along_y: tl.tensor, half: tl.tensor, b: Box
) -> tl.tuple:
    """The length of the part of a side that lies in `b`, and that part's moment about the side's middle.

    In b's frame, the side reaches `half` each way from (x, y), in the direction (along_x, along_y).
    """
    low_x, high_x, weight_x = within_slab(x, along_x, b.half_x)
    low_y, high_y, weight_y = within_slab(y, along_y, b.half_y)
    low = clamp(tl.maximum(low_x, low_y), half)
    high = clamp(tl.minimum(high_x, high_y), half)
    length = tl.where(high > low, (high - low) * weight_x * weight_y, 0.0)
    return length, length * (high + low) * 0.5
