"""The cells that a strided layer reaches, marked in a bitmap of its output's grid and read back in order."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.plan import SERIAL, cached, ceil_div
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, clear, lowest_bit
from driveops.ops.sparse.window import CELL_WIDTH, Triple, Window, most_reached_along_axes

_WORD = 64  # Bits.
_WORDS_PER_CELL = 32  # Clearing and reading so many takes less time than sorting the keys that one cell reaches.
_NOWHERE = -(2**60)  # A sum of offsets is negative if this is among them.


Slice = tuple[int, int, int]  # The first key of the cells that have one batch and one x, and those two.
BEFORE_ANY_SLICE = (-1, 0, 0)


class Layout(NamedTuple):
    """Each axis has a list of offsets: for every input position, the bits that `reached` outputs lie from the first."""

    sizes: Triple  # (batch, X, Y, Z)
    out_sizes: Triple
    reached: Triple  # Along x, y and z.
    offsets: int  # Of all three lists.
    words: int


def list_output_cells(
    room: Tensor, total: Tensor, cells: Tensor, sizes: Triple, out_sizes: Triple, window: Window
) -> bool:
    """Writes them in order to the first rows of `room`, and to (1,) `total` how many, or −1 if a cell is outside.

    Does nothing and returns False if the grid is too large for so few cells.
    """
    layout = _lay_out(sizes, out_sizes, window)
    count = cells.shape[0]
    if layout.words + layout.offsets > _WORDS_PER_CELL * count or count == 0:
        return False
    bitmap = Scratch(layout.words, torch.int64)
    _mark_and_list(SERIAL, layout, window, cells, count, room, total, bitmap, Scratch(layout.offsets, torch.int64))
    return True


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
def _mark_and_list(
    share: Share,
    layout: Layout,
    window: Window,
    cells: Buffer,
    count: int,
    out_cells: Buffer,
    total: Buffer,
    bitmap: Buffer,
    offsets: Buffer,
) -> None:
    if _mark(layout, window, cells, count, bitmap, offsets):
        total[0] = _list_marked(layout.out_sizes, bitmap, layout.words, out_cells)
    else:
        total[0] = -1


@inline
def _mark(layout: Layout, window: Window, cells: Buffer, count: int, bitmap: Buffer, xs: Buffer) -> bool:
    """Sets the bit of each output that (count, 4) `cells` reach. Returns False if one of them is outside."""
    _, out_x, out_y, out_z = layout.out_sizes
    along_x, along_y, along_z = layout.reached
    ys = xs + layout.sizes[1] * along_x
    zs = ys + layout.sizes[2] * along_y
    _list_offsets(layout, window, 0, out_y * out_z, xs)
    _list_offsets(layout, window, 1, out_z, ys)
    _list_offsets(layout, window, 2, 1, zs)
    clear(bitmap, layout.words)
    for row in range(count):
        cell = cells + CELL_WIDTH * row
        for axis in range(CELL_WIDTH):
            if not 0 <= cell[axis] < layout.sizes[axis]:
                return False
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
    return True


@inline
def _list_marked(sizes: Triple, bitmap: Buffer, words: int, cells: Buffer) -> int:
    """Writes to (M, 4) `cells` those whose bits are set, and returns M."""
    current = BEFORE_ANY_SLICE
    count = 0
    for word in range(words):
        bits = bitmap[word]
        while bits:
            current = write_cell(sizes, word * _WORD + lowest_bit(bits), current, cells + CELL_WIDTH * count)
            count += 1
            bits = without_lowest_bit(bits)
    return count


@inline
def write_cell(sizes: Triple, key: int, previous: Slice, cell: Buffer) -> Slice:
    """Unpacks one of some rising keys. Takes the slice of the one before, and returns its own."""
    start, batch, x = previous
    slice_size = sizes[2] * sizes[3]
    if start < 0 or key >= start + slice_size:  # Seldom, which spares most cells two divisions.
        start = key - key % slice_size
        batch, x = divmod(key // slice_size, sizes[1])
    y, z = divmod(key - start, sizes[3])
    cell[0] = batch
    cell[1] = x
    cell[2] = y
    cell[3] = z
    return start, batch, x
