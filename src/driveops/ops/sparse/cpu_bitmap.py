"""The cells that a strided layer reaches, marked in a bitmap of its output's grid and read back in order."""

import math
from array import array
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.plan import SERIAL, cached, ceil_div
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, clear, count_bits, lowest_bit
from driveops.ops.sparse.window import Triple, Window, most_reached_along_axes

_CELL_WIDTH = 4  # A cell is (batch, x, y, z).
_WORD = 64  # Bits.
_WORDS_PER_CELL = 32  # Clearing and reading so many takes less time than sorting the keys that one cell reaches.
_NOWHERE = -(2**60)  # A sum of offsets is negative if this is among them.


class Layout(NamedTuple):
    """Each axis has a list of offsets: for every input position, the bits that `reached` outputs lie from the first."""

    sizes: Triple  # (batch, X, Y, Z)
    out_sizes: Triple
    reached: Triple  # Along x, y and z.
    offsets: int  # Of all three lists.
    words: int


def find_output_cells(cells: Tensor, sizes: Triple, out_sizes: Triple, window: Window) -> Tensor | None:
    """Sorted, as (M, 4). None if the grid is too large for so few cells, or if a cell is outside it."""
    layout = _lay_out(sizes, out_sizes, window)
    count = cells.shape[0]
    if layout.words + layout.offsets > _WORDS_PER_CELL * count or count == 0:
        return None
    bitmap = memory.empty(layout.words, torch.int64)
    total = array("q", (-1,))
    _mark(SERIAL, layout, window, cells, count, bitmap, total, Scratch(layout.offsets, torch.int64))
    if total[0] < 0:
        return None
    out_cells = cells.new_empty((total[0], _CELL_WIDTH))
    _list_marked(SERIAL, out_sizes, bitmap, layout.words, out_cells)
    return out_cells


@cached
def _lay_out(sizes: Triple, out_sizes: Triple, window: Window) -> Layout:
    reached = most_reached_along_axes(window)
    offsets = sum(side * most for side, most in zip(sizes[1:], reached, strict=True))
    return Layout(sizes, out_sizes, reached, offsets, ceil_div(math.prod(out_sizes), _WORD))


@inline
def _list_offsets(layout: Layout, window: Window, axis: int, step: int, offsets: Buffer) -> None:
    """A position that reaches fewer outputs than the most repeats one, so that marking takes no branch."""
    most = layout.reached[axis]
    for position in range(layout.sizes[1 + axis]):
        listed = offsets + position * most
        count = 0
        for tap in range(window.kernel[axis]):
            output, rest = divmod(position + window.padding[axis] - tap * window.dilation[axis], window.stride[axis])
            if rest == 0 and 0 <= output < layout.out_sizes[1 + axis]:
                listed[count] = output * step
                count += 1
        for extra in range(count, most):
            listed[extra] = listed[0] if count else _NOWHERE


@kernel
def _mark(
    share: Share, layout: Layout, window: Window, cells: Buffer, count: int, bitmap: Buffer, total: Buffer, xs: Buffer
) -> None:
    """Sets the bit of each output that (count, 4) `cells` reach. Unless one is outside, `total` gets how many."""
    _, out_x, out_y, out_z = layout.out_sizes
    along_x, along_y, along_z = layout.reached
    ys = xs + layout.sizes[1] * along_x
    zs = ys + layout.sizes[2] * along_y
    _list_offsets(layout, window, 0, out_y * out_z, xs)
    _list_offsets(layout, window, 1, out_z, ys)
    _list_offsets(layout, window, 2, 1, zs)
    clear(bitmap, layout.words)
    for row in range(count):
        cell = cells + _CELL_WIDTH * row
        for axis in range(_CELL_WIDTH):
            if not 0 <= cell[axis] < layout.sizes[axis]:
                return
        grid = cell[0] * out_x * out_y * out_z
        own_xs = xs + cell[1] * along_x
        own_ys = ys + cell[2] * along_y
        own_zs = zs + cell[3] * along_z
        if own_xs[0] + own_ys[0] + own_zs[0] < 0:
            continue
        for k in range(along_z):  # Outermost, so that one write need not wait for the one before, to the same word.
            for i in range(along_x):
                line = grid + own_zs[k] + own_xs[i]
                for j in range(along_y):
                    word, bit = divmod(line + own_ys[j], _WORD)
                    bitmap[word] |= 1 << bit
    marked = 0
    for word in range(layout.words):
        marked += count_bits(bitmap[word])
    total[0] = marked


@kernel
def _list_marked(share: Share, sizes: Triple, bitmap: Buffer, words: int, cells: Buffer) -> None:
    """Fills (M, 4) `cells` with those whose bits are set."""
    slice_size = sizes[2] * sizes[3]
    slice_start = -slice_size
    batch = x = 0
    for word in range(words):
        bits = bitmap[word]
        while bits:
            key = word * _WORD + lowest_bit(bits)
            if key >= slice_start + slice_size:  # Seldom, which spares most cells two divisions.
                slice_start = key - key % slice_size
                batch, x = divmod(key // slice_size, sizes[1])
            y, z = divmod(key - slice_start, sizes[3])
            cells[0] = batch
            cells[1] = x
            cells[2] = y
            cells[3] = z
            cells = cells + _CELL_WIDTH
            bits = without_lowest_bit(bits)
