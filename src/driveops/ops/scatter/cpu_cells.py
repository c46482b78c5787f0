"""Finding the distinct cells: in a bitmap of the grid if that is no larger than the keys, and otherwise by sorting."""

import math

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.plan import SERIAL
from driveops.cpu import keys
from driveops.cpu.kernel import Scratch, Share, kernel
from driveops.cpu.vector import Buffer, count_bits
from driveops.ops._shared.cells import LARGEST_GRID
from driveops.ops.scatter import reference


def group_cells(cells: Tensor) -> tuple[Tensor, Tensor]:
    rows, axes = cells.shape
    if axes > keys.MOST_AXES or (outside := math.prod(sizes := keys.enclosing_grid(cells))) > LARGEST_GRID:
        return reference.group_cells(cells)
    packed, words = keys.to_keys(cells, sizes), outside // 64 + 1
    voxel, examples, total = (memory.empty(size, torch.int64) for size in (rows, rows + 1, 1))
    if words <= rows:
        _rank_in_bitmap(SERIAL, packed, rows, outside, Scratch(2 * words, torch.int64), words, voxel, examples, total)
    else:
        _number_runs(SERIAL, *keys.sort(packed, outside), rows, outside, voxel, examples, total)
    return cells.index_select(0, examples[: int(total)]), voxel


@kernel
def _rank_in_bitmap(
    share: Share,
    packed: Buffer,
    rows: int,
    outside: int,
    bitmap: Buffer,
    words: int,
    voxel: Buffer,
    examples: Buffer,
    total: Buffer,
) -> None:
    """Each word of the bitmap is followed by the number of bits that are set before it."""
    for word in range(words):
        bitmap[2 * word] = 0
    for row in range(rows):
        bitmap[2 * (packed[row] >> 6)] |= (packed[row] != outside) << (packed[row] & 63)
    count = 0
    for word in range(words):
        bitmap[2 * word + 1] = count
        count += count_bits(bitmap[2 * word])
    for row in range(rows):
        key = packed[row]
        rank = bitmap[2 * (key >> 6) + 1] + count_bits(bitmap[2 * (key >> 6)] & ~(-1 << (key & 63)))
        voxel[row], examples[rank] = rank if key != outside else -1, row
    total[0] = count


@kernel
def _number_runs(
    share: Share,
    ordered: Buffer,
    order: Buffer,
    rows: int,
    outside: int,
    voxel: Buffer,
    examples: Buffer,
    total: Buffer,
) -> None:
    count, previous = 0, -1
    for i in range(rows):
        examples[count] = order[i]  # It stays only if a run starts here. A branch would be hard to predict.
        count += (ordered[i] != previous) & (ordered[i] != outside)
        voxel[order[i]], previous = (count - 1 if ordered[i] != outside else -1), ordered[i]
    total[0] = count
