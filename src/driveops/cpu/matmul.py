"""The matrix product that kernels run on a tile while it is still in the cache.

The right-hand matrix is stored as panels: strips a few vectors wide, one depth step after another, or it is read
where it lies. The micro-kernel keeps ROWS × one panel of sums in registers, so each step loads one panel row and ROWS
scalars. A last panel that is at most half full costs half.

Every sum runs through the depth in order, one fused multiply-add a step. The result therefore has the same bits
however rows, columns and (with CONTINUE) depth are cut into tiles, and (but for ADD) whether it is packed or not.

Sums are of the compute dtype, and both factors of `packing.factor_dtype`. bf16 factors are taken two steps at a
time, so those lie side by side, and every cut in the depth is even.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core.plan import FLOATS_PER_LINE, MICRO_KERNEL_ROWS, cached, ceil_div
from driveops.core.tensors import compute_dtype
from driveops.cpu import target
from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.vector import (
    Buffer,
    Vector,
    first_half,
    load_like,
    load_steps,
    multiply_steps,
    panel_width,
    prefetch,
    steps_at_once,
    store,
    zero_panel,
)

ROWS = MICRO_KERNEL_ROWS
_Rows = tuple[int, int, int, int, int, int]  # One integer for each of the micro-kernel's rows.
_Panels = tuple[Vector, Vector, Vector, Vector, Vector, Vector]

_STEPS_IN_PLACE = 128  # So many rows of a panel stay in the L1 cache, which is slow to fetch rows that lie apart.

# What a product does with the values that are in the target.
OVERWRITE = 0
CONTINUE = 1  # Its sums start from them.
ADD = 2  # Its sums start from zero, and are added to them at the end.


class Left(NamedTuple):
    """The left-hand matrix: element (row, step) is ``data[row·row_stride + step·depth_stride]``.

    Of steps that are taken together, that holds for the first, and the other follows it.
    """

    data: Buffer
    row_stride: int
    depth_stride: int


class Matrix(NamedTuple):
    """Rows that start `pitch` elements apart."""

    data: Any  # A tensor or a `Scratch` at the launch, a `Buffer` in the kernel.
    pitch: int


class _Upcoming(NamedTuple):
    """Where a panel's worth of memory is prefetched while each panel is multiplied."""

    first: Buffer
    stride: int
    last: Buffer


@cached
def scratch_matrix(rows: int, columns: int, dtype: torch.dtype) -> Matrix:
    """A tile for each core, whose rows have room for a last panel that overhangs.

    The pitch is an odd number of cache lines: rows a power of two apart would compete for the same few cache sets.
    """
    lines = ceil_div(columns + target.current().panel_width(dtype), FLOATS_PER_LINE)
    if lines % 2 == 0:
        lines += 1
    pitch = lines * FLOATS_PER_LINE
    return Matrix(Scratch(rows * pitch, dtype), pitch)


def can_read_in_place(matrices: Tensor) -> bool:
    """Whether `multiply_in_place` may read (…, columns) rows: they are dense, and storage goes on past the last one."""
    if matrices.stride(-1) != 1 or matrices.dtype is not compute_dtype(matrices.dtype):
        return False
    last = sum((size - 1) * stride for size, stride in zip(matrices.shape, matrices.stride(), strict=True))
    needed = int(matrices.storage_offset()) + last + target.current().panel_width(matrices.dtype)
    return needed * matrices.itemsize <= matrices.untyped_storage().nbytes()


@inline
def multiply(
    left: Left, panels: Buffer, panel_stride: int, sums: Matrix, rows: int, depth: int, columns: int, mode: int
) -> None:
    """The (rows, depth) × (depth, columns) product. Each row of `sums` needs room for whole panels.

    Its last panel fetches what is likely to follow: the next steps of panels that are deeper, or else the next panel.
    """
    width = panel_width(panels)
    if depth * width < panel_stride:
        following = panels + depth * width
    else:
        following = panels + (columns + width - 1) // width * panel_stride
    upcoming = _Upcoming(panels + panel_stride, panel_stride, following)
    _multiply(left, Matrix(panels, width), panel_stride, upcoming, sums, rows, depth, columns, mode)


@inline
def multiply_in_place(left: Left, right: Matrix, sums: Matrix, rows: int, depth: int, columns: int, mode: int) -> None:
    """`multiply`, by a (depth, columns) matrix that is not packed. Meanwhile the rows below it are fetched.

    Its last panel is read whole, so `can_read_in_place` must hold. It is quickest when its rows start on cache lines,
    an odd number of them apart.
    """
    width = panel_width(right.data)
    for first in range(0, max(depth, 1), _STEPS_IN_PLACE):
        steps = min(_STEPS_IN_PLACE, depth - first)
        part = Left(left.data + first * left.depth_stride, left.row_stride, left.depth_stride)
        panel = Matrix(right.data + first * right.pitch, right.pitch)
        below = panel.data + steps * right.pitch
        upcoming = _Upcoming(below, steps * width, below + (columns - 1) // width * steps * width)
        part_mode = CONTINUE if first and mode == OVERWRITE else mode
        _multiply(part, panel, width, upcoming, sums, rows, steps, columns, part_mode)


@helper
def _multiply(
    left: Left,
    right: Matrix,
    panel_stride: int,
    upcoming: _Upcoming,
    sums: Matrix,
    rows: int,
    depth: int,
    columns: int,
    mode: int,
) -> None:
    """`right` is the first panel, and the others follow `panel_stride` apart."""
    width = panel_width(right.data)
    # Panels come from beyond the L2 cache, so the blocks of rows each fetch a part of the next one as they go.
    prefetch_step = (width * ROWS + rows - 1) // max(rows, ROWS)
    for panel in range((columns + width - 1) // width):
        current = Matrix(right.data + panel * panel_stride, right.pitch)
        into = Matrix(sums.data + panel * width, sums.pitch)
        remaining = columns - panel * width
        fetched = upcoming.first + panel * upcoming.stride if remaining > width else upcoming.last
        for row in range(0, rows, ROWS):
            block = _block(row, rows)
            to_prefetch = Matrix(fetched + (row // ROWS) * depth * prefetch_step, prefetch_step)
            # CONTINUE reads this block's sums at once, too soon for a prefetch to help; it fetches the next block's.
            rows_ahead = ROWS if mode == CONTINUE else 0
            for below in range(ROWS):
                prefetch(into.data, (row + below + rows_ahead) * sums.pitch)
            zeros = zero_panel(sums.data)
            if remaining <= width // 2:
                _micro_kernel(left, block, current, to_prefetch, into, block, depth, mode, first_half(zeros))
            else:
                _micro_kernel(left, block, current, to_prefetch, into, block, depth, mode, zeros)


@inline
def _block(first: int, rows: int) -> _Rows:
    """Rows past the end repeat the last one: they compute, and store, the same values again."""
    last = rows - 1
    return (
        first,
        min(first + 1, last),
        min(first + 2, last),
        min(first + 3, last),
        min(first + 4, last),
        min(first + 5, last),
    )


@inline
def _starts(rows: _Rows, pitch: int) -> _Rows:
    return rows[0] * pitch, rows[1] * pitch, rows[2] * pitch, rows[3] * pitch, rows[4] * pitch, rows[5] * pitch


@inline
def _load_panels(data: Buffer, starts: _Rows, like: Vector) -> _Panels:
    return (
        load_like(data, starts[0], like),
        load_like(data, starts[1], like),
        load_like(data, starts[2], like),
        load_like(data, starts[3], like),
        load_like(data, starts[4], like),
        load_like(data, starts[5], like),
    )


@inline
def _micro_kernel(
    left: Left,
    left_rows: _Rows,
    panel: Matrix,
    to_prefetch: Matrix,
    sums: Matrix,
    sum_rows: _Rows,
    depth: int,
    mode: int,
    zeros: Vector,
) -> None:
    """Multiplies ROWS rows of `left` by one panel, as far across as `zeros` is wide, into ROWS rows of `sums`.

    The rows are written out one by one, so that their totals stay in registers. Each step prefetches the start of one
    row of `to_prefetch`.
    """
    left_starts = _starts(left_rows, left.row_stride)
    left0 = left.data + left_starts[0]
    left1 = left.data + left_starts[1]
    left2 = left.data + left_starts[2]
    left3 = left.data + left_starts[3]
    left4 = left.data + left_starts[4]
    left5 = left.data + left_starts[5]
    sum_starts = _starts(sum_rows, sums.pitch)

    if mode == CONTINUE:
        total0, total1, total2, total3, total4, total5 = _load_panels(sums.data, sum_starts, zeros)
    else:
        total0 = total1 = total2 = total3 = total4 = total5 = zeros

    at = 0
    for step in range(0, depth, steps_at_once(panel.data)):
        right = load_steps(panel.data, step * panel.pitch, zeros)
        prefetch(to_prefetch.data, step * to_prefetch.pitch)
        total0 = multiply_steps(right, left0, at, total0)
        total1 = multiply_steps(right, left1, at, total1)
        total2 = multiply_steps(right, left2, at, total2)
        total3 = multiply_steps(right, left3, at, total3)
        total4 = multiply_steps(right, left4, at, total4)
        total5 = multiply_steps(right, left5, at, total5)
        at += steps_at_once(panel.data) * left.depth_stride

    if mode == ADD:
        total0 = total0 + load_like(sums.data, sum_starts[0], zeros)
        total1 = total1 + load_like(sums.data, sum_starts[1], zeros)
        total2 = total2 + load_like(sums.data, sum_starts[2], zeros)
        total3 = total3 + load_like(sums.data, sum_starts[3], zeros)
        total4 = total4 + load_like(sums.data, sum_starts[4], zeros)
        total5 = total5 + load_like(sums.data, sum_starts[5], zeros)
    store(sums.data, sum_starts[0], total0)
    store(sums.data, sum_starts[1], total1)
    store(sums.data, sum_starts[2], total2)
    store(sums.data, sum_starts[3], total3)
    store(sums.data, sum_starts[4], total4)
    store(sums.data, sum_starts[5], total5)
