"""Finding the distinct cells: in a bitmap of the grid if that is no larger than the keys, and otherwise by sorting.

Each distinct cell is a voxel, and the voxels are numbered in the order of their keys. The kernels of both ways take
the (N,) keys of the rows, of which those to be dropped have the key `outside`, and fill:

- `voxel`, (N,): each row's voxel, or −1;
- `representatives`: for each voxel, one row that has its cell;
- `total`, (1,): the number of voxels.
"""

import math

import torch
from torch import Tensor

from driveops.core import memory, replay
from driveops.core.data_dependent import InTwoSteps
from driveops.core.plan import SERIAL
from driveops.cpu import keys
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, count_bits
from driveops.ops._shared.cells import LARGEST_GRID
from driveops.ops.scatter import reference

_WORD_SHIFT = 6
_WORD_BITS = 1 << _WORD_SHIFT


def _measure_grid(cells: Tensor) -> tuple[Tensor]:
    """The largest entries of the first MOST_AXES columns, or 0 where that is larger."""
    rows, axes = cells.shape
    row_stride, column_stride = cells.stride()
    offsets = tuple([min(axis, axes - 1) * column_stride for axis in range(keys.MOST_AXES)])
    largest = memory.empty(keys.MOST_AXES, torch.int64)
    _find_largest(SERIAL, cells, rows, row_stride, offsets, largest)
    return (largest,)


def _group_in_grid(measured: tuple[Tensor], cells: Tensor) -> tuple[Tensor, Tensor]:
    axes = cells.shape[1]
    sizes = [each + 1 for each in measured[0].tolist()[:axes]]
    if axes > keys.MOST_AXES or math.prod(sizes) > LARGEST_GRID:
        return reference.group_cells(cells)
    voxel, representatives, total = replay.run(_find_voxels, (cells, sizes))
    return cells.index_select(0, representatives[: total.tolist()[0]]), voxel


group_cells = InTwoSteps(_measure_grid, _group_in_grid)


def _find_voxels(cells: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    rows = len(cells)
    outside = math.prod(sizes)
    row_keys = keys.to_keys(cells, sizes)
    voxel = memory.empty(rows, torch.int64)
    representatives = memory.empty(rows + 1, torch.int64)  # Dropped rows write to the entry after the last voxel's.
    total = memory.empty(1, torch.int64)
    words = outside // _WORD_BITS + 1
    if words <= rows:
        bitmap = Scratch(2 * words, torch.int64)
        _rank_in_bitmap(SERIAL, row_keys, rows, outside, bitmap, words, voxel, representatives, total)
    else:
        sorted_keys, order = keys.sort(row_keys, largest=outside)
        _number_runs(SERIAL, sorted_keys, order, rows, outside, voxel, representatives, total)
    return voxel, representatives, total


@kernel
def _find_largest(
    share: Share, cells: Buffer, rows: int, row_stride: int, offsets: tuple[int, ...], largest: Buffer
) -> None:
    """Fills (4,) `largest` from the columns that lie at `offsets` in a row."""
    first = second = third = fourth = 0  # Locals stay in registers, which a buffer's elements would not.
    for row in range(rows):
        cell = cells + row * row_stride
        first = max(first, cell[offsets[0]])
        second = max(second, cell[offsets[1]])
        third = max(third, cell[offsets[2]])
        fourth = max(fourth, cell[offsets[3]])
    largest[0] = first
    largest[1] = second
    largest[2] = third
    largest[3] = fourth


@inline
def _word_and_bit(key: int) -> tuple[int, int]:
    """``divmod(key, _WORD_BITS)``, without the steps that a negative key would need."""
    return key >> _WORD_SHIFT, key & (_WORD_BITS - 1)


@inline
def _count_bits_below(bits: int, position: int) -> int:
    return count_bits(bits & ~(-1 << position))


@kernel
def _rank_in_bitmap(
    share: Share,
    row_keys: Buffer,
    rows: int,
    outside: int,
    bitmap: Buffer,
    words: int,
    voxel: Buffer,
    representatives: Buffer,
    total: Buffer,
) -> None:
    """Sets a bit for each key. A key's voxel is then its rank: the number of bits that are set before its own.

    `bitmap` is (words, 2): a word of bits, and beside it in the cache the number of bits set in all earlier words.
    """
    set_before = bitmap + 1
    for word in range(words):
        bitmap[2 * word] = 0
    for row in range(rows):
        key = row_keys[row]
        word, bit = _word_and_bit(key)
        bitmap[2 * word] |= (key != outside) << bit

    count = 0
    for word in range(words):
        set_before[2 * word] = count
        count += count_bits(bitmap[2 * word])
    total[0] = count

    for row in range(rows):
        key = row_keys[row]
        word, bit = _word_and_bit(key)
        rank = set_before[2 * word] + _count_bits_below(bitmap[2 * word], bit)
        voxel[row] = rank if key != outside else -1
        representatives[rank] = row


@kernel
def _number_runs(
    share: Share,
    sorted_keys: Buffer,
    order: Buffer,
    rows: int,
    outside: int,
    voxel: Buffer,
    representatives: Buffer,
    total: Buffer,
) -> None:
    """Makes a voxel of each run of equal `sorted_keys`, which came from the rows `order`."""
    count = 0
    previous_key = -1
    for i in range(rows):
        key = sorted_keys[i]
        row = order[i]
        representatives[count] = row  # It stays only if a run starts here. A branch would be hard to predict.
        count += (key != previous_key) & (key != outside)
        voxel[row] = count - 1 if key != outside else -1
        previous_key = key
    total[0] = count
