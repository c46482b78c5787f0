"""The matrix product that kernels run on a tile while it is still in the cache.

The right-hand matrix is stored as panels: strips a few vectors wide, one depth step after another. The micro-kernel
keeps ROWS × one panel of sums in registers, so each step loads one panel row and ROWS scalars.

Every sum runs through the depth in order, one fused multiply-add a step. The result therefore has the same bits
however rows, columns and (with CONTINUE) depth are cut into tiles.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import FLOATS_PER_LINE, cached, ceil_div, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import target
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.vector import (
    Buffer,
    Vector,
    fma,
    lanes,
    load,
    load_panel,
    load_strided,
    panel_width,
    prefetch,
    store,
    zero_panel,
)

ROWS = 6
_Rows = tuple[int, int, int, int, int, int]  # One integer for each of the micro-kernel's rows.
_Panels = tuple[Vector, Vector, Vector, Vector, Vector, Vector]

_PACKING_COST = 4  # Of a strided read, in elements streamed.

# What a product does with the values that are in the target.
OVERWRITE = 0
CONTINUE = 1  # Its sums start from them.
ADD = 2  # Its sums start from zero, and are added to them at the end.


class Left(NamedTuple):
    """The left-hand matrix: element (row, step) is ``data[row·row_stride + step·depth_stride]``."""

    data: Buffer
    row_stride: int
    depth_stride: int


class Matrix(NamedTuple):
    """Rows that start `pitch` elements apart."""

    data: Any  # A tensor or a `Scratch` at the launch, a `Buffer` in the kernel.
    pitch: int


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


def pack_panels(matrices: Tensor) -> Tensor:
    """Packs (batch, batch, taps, depth, columns) as (batches, taps, panels, depth, panel width).

    With one batch axis fewer, the taps are joined to the depth: (batch, panels, taps·depth, panel width). The last
    panel is filled out with copies of the last column, whose products go to a tile's padding.
    """
    dtype = compute_dtype(matrices.dtype)
    sizes = tuple(matrices.shape)
    strides = matrices.stride()
    taps_join_depth = len(sizes) == 4
    if taps_join_depth:
        sizes = (1, *sizes)
        strides = (0, *strides)
    outer_batches, inner_batches, taps, depth, columns = sizes
    width = target.current().panel_width(dtype)
    rows = outer_batches * inner_batches * ceil_div(columns, width) * depth
    packed = memory.empty(rows * taps * width, dtype)
    plan = streaming_plan("panel row", rows, _PACKING_COST * taps * width, settings.current_platform())
    _pack(plan, matrices, sizes, strides, taps_join_depth, packed)
    return packed


@kernel
def _pack(
    share: Share,
    matrices: Buffer,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    taps_join_depth: int,
    packed: Buffer,
) -> None:
    """Copies panel rows, numbered through (batches, panels, depth), of every tap. `pack_panels` has the shapes."""
    _, inner_batches, taps, depth, columns = sizes
    outer_stride, inner_stride, tap_stride, depth_stride, column_stride = strides
    width = panel_width(packed)
    panels = (columns + width - 1) // width
    if taps_join_depth:
        rows_per_tap = depth
        rows_per_panel = taps * depth
    else:
        rows_per_tap = panels * depth
        rows_per_panel = depth
    unit = share.start
    while unit < share.stop:  # Once for each panel that the share has rows of.
        batch_and_panel, first = divmod(unit, depth)
        stop = min(depth, first + share.stop - unit)
        batch, panel = divmod(batch_and_panel, panels)
        outer, inner = divmod(batch, inner_batches)
        matrix = matrices + (outer * outer_stride + inner * inner_stride)
        into = packed + (batch * panels * taps * depth + panel * rows_per_panel) * width
        # In a convolution's weights the tap is the contiguous axis, so it goes innermost here.
        for step in range(first, stop):
            for lane in range(0, width, lanes(packed)):
                column = min(panel * width + lane, columns - 1)
                for tap in range(taps):
                    index = tap * tap_stride + step * depth_stride + column * column_stride
                    values = load_strided(matrix, index, column_stride, columns - column)
                    store(into, (tap * rows_per_tap + step) * width + lane, values)
        unit += stop - first


@inline
def pack_row(row: Buffer, step: int, depth: int, columns: int, packed: Buffer) -> None:
    """Packs one row of a (depth, columns) matrix into (panels, depth, panel width), filled out with zeros."""
    width = panel_width(packed)
    for panel in range((columns + width - 1) // width):
        for lane in range(0, width, lanes(packed)):
            column = panel * width + lane
            store(packed, (panel * depth + step) * width + lane, load(row, column, columns - column))


@helper
def multiply(
    left: Left, panels: Buffer, panel_stride: int, sums: Matrix, rows: int, depth: int, columns: int, mode: int
) -> None:
    """The (rows, depth) × (depth, columns) product. Each row of `sums` needs room for whole panels."""
    width = panel_width(panels)
    # Panels come from beyond the L2 cache, so the blocks of rows each fetch a part of the next one as they go.
    prefetch_step = (width * ROWS + rows - 1) // max(rows, ROWS)
    for panel in range((columns + width - 1) // width):
        current = panels + panel * panel_stride
        for row in range(0, rows, ROWS):
            block = _block(row, rows)
            into = Matrix(sums.data + panel * width, sums.pitch)
            to_prefetch = Matrix(current + (panel_stride + (row // ROWS) * depth * prefetch_step), prefetch_step)
            # CONTINUE reads this block's sums at once, too soon for a prefetch to help; it fetches the next block's.
            rows_ahead = ROWS if mode == CONTINUE else 0
            for below in range(ROWS):
                prefetch(into.data, (row + below + rows_ahead) * sums.pitch)
            _micro_kernel(left, block, current, to_prefetch, into, block, depth, mode)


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
def _load_panels(data: Buffer, starts: _Rows) -> _Panels:
    return (
        load_panel(data, starts[0]),
        load_panel(data, starts[1]),
        load_panel(data, starts[2]),
        load_panel(data, starts[3]),
        load_panel(data, starts[4]),
        load_panel(data, starts[5]),
    )


@inline
def _micro_kernel(
    left: Left,
    left_rows: _Rows,
    panel: Buffer,
    to_prefetch: Matrix,
    sums: Matrix,
    sum_rows: _Rows,
    depth: int,
    mode: int,
) -> None:
    """Multiplies ROWS rows of `left` by one (depth, panel width) panel, into ROWS rows of `sums`.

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
        total0, total1, total2, total3, total4, total5 = _load_panels(sums.data, sum_starts)
    else:
        total0 = total1 = total2 = total3 = total4 = total5 = zero_panel(sums.data)

    at = 0
    for step in range(depth):
        right = load_panel(panel, step * panel_width(panel))
        prefetch(to_prefetch.data, step * to_prefetch.pitch)
        total0 = fma(right, left0[at], total0)
        total1 = fma(right, left1[at], total1)
        total2 = fma(right, left2[at], total2)
        total3 = fma(right, left3[at], total3)
        total4 = fma(right, left4[at], total4)
        total5 = fma(right, left5[at], total5)
        at += left.depth_stride

    if mode == ADD:
        total0 = total0 + load_panel(sums.data, sum_starts[0])
        total1 = total1 + load_panel(sums.data, sum_starts[1])
        total2 = total2 + load_panel(sums.data, sum_starts[2])
        total3 = total3 + load_panel(sums.data, sum_starts[3])
        total4 = total4 + load_panel(sums.data, sum_starts[4])
        total5 = total5 + load_panel(sums.data, sum_starts[5])
    store(sums.data, sum_starts[0], total0)
    store(sums.data, sum_starts[1], total1)
    store(sums.data, sum_starts[2], total2)
    store(sums.data, sum_starts[3], total3)
    store(sums.data, sum_starts[4], total4)
    store(sums.data, sum_starts[5], total5)
