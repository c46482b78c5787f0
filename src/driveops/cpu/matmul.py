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
from driveops.core.plan import cached, ceil_div, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import target
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.vector import (
    Buffer,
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
_Rows = tuple[int, int, int, int, int, int]

# What a product does with the values that are in the target.
OVERWRITE, CONTINUE, ADD = range(3)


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
    pitch = (ceil_div(columns + target.current().panel_width(dtype), 16) | 1) * 16
    return Matrix(Scratch(rows * pitch, dtype), pitch)


def pack_panels(matrices: Tensor) -> Tensor:
    """Packs (batch, batch, taps, depth, columns) as (batches, taps, panels, depth, panel width).

    With one batch axis fewer, the taps are joined to the depth: (batch, panels, taps·depth, panel width). The last
    panel is filled out with copies of the last column, whose products land in a tile's padding.
    """
    dtype, sizes, strides = compute_dtype(matrices.dtype), tuple(matrices.shape), matrices.stride()
    if joined := len(sizes) == 4:
        sizes, strides = (1, *sizes), (0, *strides)
    width = target.current().panel_width(dtype)
    rows = sizes[0] * sizes[1] * ceil_div(sizes[4], width) * sizes[3]
    packed = memory.empty(rows * sizes[2] * width, dtype)
    plan = streaming_plan("panel row", rows, 4 * sizes[2] * width, settings.current_platform())
    _pack(plan, matrices, sizes, strides, joined, packed)
    return packed


@kernel
def _pack(
    share: Share, matrices: Buffer, sizes: tuple[int, ...], strides: tuple[int, ...], joined: int, packed: Buffer
) -> None:
    _, inner_batches, taps, depth, columns = sizes
    width = panel_width(packed)
    panels = (columns + width - 1) // width
    tap_step, panel_step = (depth, taps * depth) if joined else (panels * depth, depth)
    position = share.start
    while position < share.stop:
        strip, first = divmod(position, depth)
        stop = min(depth, first + share.stop - position)
        batch, panel = divmod(strip, panels)
        matrix = matrices + (batch // inner_batches * strides[0] + batch % inner_batches * strides[1])
        into = packed + (batch * panels * taps * depth + panel * panel_step) * width
        # In a convolution's weights the tap is the contiguous axis, so it goes innermost here.
        for step in range(first, stop):
            for lane in range(0, width, lanes(packed)):
                column = min(panel * width + lane, columns - 1)
                for tap in range(taps):
                    index = tap * strides[2] + step * strides[3] + column * strides[4]
                    values = load_strided(matrix, index, strides[4], columns - column)
                    store(into, (tap * tap_step + step) * width + lane, values)
        position += stop - first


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
    ahead = (width * ROWS + rows - 1) // max(rows, ROWS)
    for panel in range((columns + width - 1) // width):
        current = panels + panel * panel_stride
        for row in range(0, rows, ROWS):
            block, into = _block(row, rows), Matrix(sums.data + panel * width, sums.pitch)
            wanted_soon = Matrix(current + (panel_stride + row // ROWS * depth * ahead), ahead)
            for below in range(ROWS):
                prefetch(into.data, (row + below + (ROWS if mode == CONTINUE else 0)) * sums.pitch)
            _micro_kernel(left, block, current, wanted_soon, into, block, depth, mode)


@helper
def multiply_listed(
    left: Matrix,
    left_rows: Buffer,
    panels: Buffer,
    sums: Matrix,
    sum_rows: Buffer,
    count: int,
    depth: int,
    columns: int,
) -> None:
    """Adds the product of each listed row of `left` to its listed row of `sums`. Those are distinct."""
    width, operand = panel_width(panels), Left(left.data, left.pitch, 1)
    for panel in range((columns + width - 1) // width):
        current, into = panels + panel * depth * width, Matrix(sums.data + panel * width, sums.pitch)
        for first in range(0, count, ROWS):
            sources, targets = _listed(left_rows, _block(first, count)), _listed(sum_rows, _block(first, count))
            _micro_kernel(operand, sources, current, Matrix(current, 0), into, targets, depth, CONTINUE)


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
def _listed(rows: Buffer, at: _Rows) -> _Rows:
    return rows[at[0]], rows[at[1]], rows[at[2]], rows[at[3]], rows[at[4]], rows[at[5]]


@inline
def _starts(rows: _Rows, pitch: int) -> _Rows:
    return rows[0] * pitch, rows[1] * pitch, rows[2] * pitch, rows[3] * pitch, rows[4] * pitch, rows[5] * pitch


@inline
def _micro_kernel(
    left: Left,
    left_rows: _Rows,
    panel: Buffer,
    wanted_soon: Matrix,
    sums: Matrix,
    sum_rows: _Rows,
    depth: int,
    mode: int,
) -> None:
    data, target = left.data, sums.data
    r0, r1, r2, r3, r4, r5 = _starts(left_rows, left.row_stride)
    a0, a1, a2, a3, a4, a5 = data + r0, data + r1, data + r2, data + r3, data + r4, data + r5
    t0, t1, t2, t3, t4, t5 = _starts(sum_rows, sums.pitch)

    if mode == CONTINUE:
        s0, s1, s2 = load_panel(target, t0), load_panel(target, t1), load_panel(target, t2)
        s3, s4, s5 = load_panel(target, t3), load_panel(target, t4), load_panel(target, t5)
    else:
        s0 = s1 = s2 = s3 = s4 = s5 = zero_panel(target)

    at = 0
    for step in range(depth):
        right = load_panel(panel, step * panel_width(panel))
        prefetch(wanted_soon.data, step * wanted_soon.pitch)
        s0, s1, s2 = fma(right, a0[at], s0), fma(right, a1[at], s1), fma(right, a2[at], s2)
        s3, s4, s5 = fma(right, a3[at], s3), fma(right, a4[at], s4), fma(right, a5[at], s5)
        at += left.depth_stride

    if mode == ADD:
        s0, s1, s2 = s0 + load_panel(target, t0), s1 + load_panel(target, t1), s2 + load_panel(target, t2)
        s3, s4, s5 = s3 + load_panel(target, t3), s4 + load_panel(target, t4), s5 + load_panel(target, t5)
    store(target, t0, s0)
    store(target, t1, s1)
    store(target, t2, s2)
    store(target, t3, s3)
    store(target, t4, s4)
    store(target, t5, s5)
