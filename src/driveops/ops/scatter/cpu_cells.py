"""Finding the distinct cells: in a bitmap of the grid if that is no larger than the keys, and otherwise by sorting.

Each distinct cell is a voxel, and the voxels are numbered in the order of their keys. Both kernels take the (N,) keys
of the rows, of which those to be dropped have the key `outside`, and fill:

- `voxel`, (N,): each row's voxel, or −1;
- `representatives`: for each voxel, one row that has its cell;
- `total`, (1,): the number of voxels.
"""

import math

import torch
from torch import Tensor

from driveops.core import memory, replay
from driveops.core.plan import SERIAL
from driveops.cpu import keys
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, count_bits
from driveops.ops._shared.cells import LARGEST_GRID
from driveops.ops.scatter import reference

_WORD_SHIFT = 6
_WORD_BITS = 1 << _WORD_SHIFT


def group_cells(cells: Tensor) -> tuple[Tensor, Tensor]:
    if cells.shape[1] > keys.MOST_AXES:
        return reference.group_cells(cells)
    sizes = keys.enclosing_grid(cells)
    if math.prod(sizes) > LARGEST_GRID:
        return reference.group_cells(cells)
    voxel, representatives, total = replay.run(_find_voxels, (cells, sizes))
    return cells.index_select(0, representatives[: total.tolist()[0]]), voxel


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
