"""Finding the distinct cells."""

import math

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.plan import SERIAL
from driveops.cpu import keys
from driveops.cpu.kernel import Share, kernel
from driveops.cpu.vector import Buffer
from driveops.ops.cells import LARGEST_GRID
from driveops.ops.scatter import reference


def group_cells(cells: Tensor) -> tuple[Tensor, Tensor]:
    largest = memory.empty(cells.shape[1], torch.int64)
    _find_largest(SERIAL, cells, *cells.shape, *cells.stride(), largest)
    sizes = [each + 1 for each in largest.tolist()]
    if (outside := math.prod(sizes)) > LARGEST_GRID:
        return reference.group_cells(cells)
    ordered, order = keys.sort(keys.to_keys(cells, sizes), outside)
    voxel, first_rows, total = (memory.empty(size, torch.int64) for size in (len(cells), len(cells), 1))
    _number_runs(SERIAL, ordered, order, len(cells), outside, voxel, first_rows, total)
    return cells.index_select(0, first_rows[: int(total)]), voxel


@kernel
def _find_largest(
    share: Share, cells: Buffer, rows: int, axes: int, row_stride: int, axis_stride: int, largest: Buffer
) -> None:
    for axis in range(axes):
        best = 0
        for row in range(rows):
            best = max(best, cells[row * row_stride + axis * axis_stride])
        largest[axis] = best


@kernel
def _number_runs(
    share: Share, ordered: Buffer, order: Buffer, rows: int, outside: int, voxel: Buffer, first: Buffer, total: Buffer
) -> None:
    count, previous = 0, -1
    for i in range(rows):
        first[count] = order[i]  # It stays only if a run starts here. A branch would be hard to predict.
        count += (ordered[i] != previous) & (ordered[i] != outside)
        voxel[order[i]], previous = (count - 1 if ordered[i] != outside else -1), ordered[i]
    total[0] = count
