"""The product of listed rows with a matrix.

The matrix is cut into strips of columns, and six rows of sums by one strip stay in registers. Strips are as wide as
the panels of `cpu.matmul` while that many columns are left, and then two vectors or one, so a narrow layer multiplies
no padding. Every sum runs through the depth in order, so neither its strip nor the rows beside it change its bits.
"""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import MICRO_KERNEL_ROWS, cached, round_up, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import target
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.matmul import Left, Matrix
from driveops.cpu.packing import PACKING_COST
from driveops.cpu.vector import (
    Buffer,
    Vector,
    interleave,
    lanes,
    load,
    load_like,
    load_steps,
    load_strided,
    multiply_steps,
    panel_width,
    splat,
    steps_at_once,
    store,
    store_step,
    zero_panel,
)

BLOCK = MICRO_KERNEL_ROWS
Starts = tuple[int, int, int, int, int, int]  # Where each row of a block starts.


@cached
def padded(columns: int, dtype: torch.dtype) -> int:
    """The width of all the strips together."""
    return round_up(columns, target.current().lanes(dtype))


def cut_into_strips(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Each of (K, C, Cout) matrices as one (C, width) strip after another."""
    taps, channels, outputs = weight.shape
    is_plain = weight.dtype is dtype is compute_dtype(dtype)  # The rows of bf16 factors are interleaved.
    if is_plain and outputs in _strip_widths(dtype) and weight.is_contiguous():
        return weight
    columns = padded(outputs, dtype)
    strips = memory.empty(taps * channels * columns, dtype)
    plan = streaming_plan("tap", taps, PACKING_COST * channels * columns, settings.current_platform())
    _cut(plan, weight, weight.stride(), channels, outputs, columns, strips)
    return strips


@cached
def _strip_widths(dtype: torch.dtype) -> tuple[int, ...]:
    vector = target.current().lanes(dtype)
    return vector, 2 * vector, target.current().panel_width(dtype)


@inline
def _strip_width(like: Buffer, columns_left: int) -> int:
    if columns_left >= panel_width(like):
        return panel_width(like)
    return min(columns_left, 2 * lanes(like))


@kernel
def _cut(
    share: Share, weight: Buffer, strides: tuple[int, ...], channels: int, outputs: int, columns: int, strips: Buffer
) -> None:
    """The padding repeats the last column."""
    tap_stride, channel_stride, column_stride = strides
    for tap in range(share.start, share.stop):
        first = 0
        while first < columns:
            width = _strip_width(strips, columns - first)
            strip = strips + (tap * columns + first) * channels
            for lane in range(0, width, lanes(strips)):
                column = first + lane
                for channel in range(channels):
                    at = tap * tap_stride + channel * channel_stride + column * column_stride
                    if column_stride == 1:
                        values = load(weight, at, outputs - column)
                    else:
                        values = load_strided(weight, at, column_stride, outputs - column)
                    store_step(strip, channel, width, lane, values)
            first += width


@inline
def put_row(row: Buffer, length: int, step: int, depth: int, columns: int, strips: Buffer) -> None:
    """Writes one row of a (depth, columns) matrix in strips. Zeros follow its `length` elements."""
    first = 0
    while first < columns:
        width = _strip_width(strips, columns - first)
        for lane in range(0, width, lanes(strips)):
            store_step(strips + first * depth, step, width, lane, load(row, first + lane, length - first - lane))
        first += width


@inline
def starts_of(rows: Buffer, pitch: int) -> Starts:
    return rows[0] * pitch, rows[1] * pitch, rows[2] * pitch, rows[3] * pitch, rows[4] * pitch, rows[5] * pitch


@inline
def add_block(left: Left, rows: Buffer, strips: Buffer, sums: Matrix, sum_rows: Buffer, depth: int) -> None:
    """Adds BLOCK listed `rows` of `left`, times a (depth, sums.pitch) matrix, to the listed rows of `sums`.

    Where a row of `sums` is listed again, so must its row of `left` be. It is then added once.
    """
    zero = splat(strips, 0.0)
    first = 0
    while sums.pitch - first >= panel_width(strips):
        strip = Matrix(strips + first * depth, panel_width(strips))
        _add_strip(zero_panel(strips), left, rows, strip, sums, first, sum_rows, depth)
        first += strip.pitch
    if panel_width(strips) > 2 * lanes(strips) and sums.pitch - first >= 2 * lanes(strips):
        strip = Matrix(strips + first * depth, 2 * lanes(strips))
        _add_strip(interleave(zero, zero), left, rows, strip, sums, first, sum_rows, depth)
        first += strip.pitch
    if first < sums.pitch:
        strip = Matrix(strips + first * depth, lanes(strips))
        _add_strip(zero, left, rows, strip, sums, first, sum_rows, depth)


@inline
def _add_strip(
    zero: Vector,
    left: Left,
    rows: Buffer,
    strip: Matrix,
    sums: Matrix,
    column: int,
    sum_rows: Buffer,
    depth: int,
) -> None:
    """Adds to the `sums` from `column` on. The strip is as wide as `zero`.

    The rows are written out one by one, so that their totals stay in registers. `sums` is read last, so that no
    multiplication waits for it to reach the L1 cache.
    """
    starts = starts_of(rows, left.row_stride)
    left0 = left.data + starts[0]
    left1 = left.data + starts[1]
    left2 = left.data + starts[2]
    left3 = left.data + starts[3]
    left4 = left.data + starts[4]
    left5 = left.data + starts[5]
    total0 = total1 = total2 = total3 = total4 = total5 = zero
    at = 0
    for step in range(0, depth, steps_at_once(strip.data)):
        right = load_steps(strip.data, step * strip.pitch, zero)
        total0 = multiply_steps(right, left0, at, total0)
        total1 = multiply_steps(right, left1, at, total1)
        total2 = multiply_steps(right, left2, at, total2)
        total3 = multiply_steps(right, left3, at, total3)
        total4 = multiply_steps(right, left4, at, total4)
        total5 = multiply_steps(right, left5, at, total5)
        at += steps_at_once(strip.data) * left.depth_stride

    into = sums.data + column
    starts = starts_of(sum_rows, sums.pitch)
    total0 += load_like(into, starts[0], zero)
    total1 += load_like(into, starts[1], zero)
    total2 += load_like(into, starts[2], zero)
    total3 += load_like(into, starts[3], zero)
    total4 += load_like(into, starts[4], zero)
    total5 += load_like(into, starts[5], zero)
    store(into, starts[0], total0)
    store(into, starts[1], total1)
    store(into, starts[2], total2)
    store(into, starts[3], total3)
    store(into, starts[4], total4)
    store(into, starts[5], total5)
