import math

import torch
from torch import Tensor

from driveops.core.plan import SERIAL
from driveops.cpu import keys, layout
from driveops.cpu.kernel import Scratch, Share, kernel
from driveops.cpu.vector import Buffer, clear
from driveops.ops.bev.reference import LIFT_SPLAT_COLUMNS


def number_bev_cells(output: Tensor, cells: Tensor, sizes: list[int]) -> None:
    """As the reference. Cells are (batch, x, y, z) or (x, y, z), and `sizes` is (B, Z, Y, X)."""
    cells = cells.flatten(0, -2)
    if cells.shape[1] == 4:
        keys.write_keys(output, cells, columns=(0, 3, 2, 1), sizes=sizes)
    else:
        keys.write_keys(output, cells, columns=(2, 1, 0), sizes=sizes[1:], outside=math.prod(sizes))


def number_lift_splat_cells(output: Tensor, cells: Tensor, sizes: list[int]) -> None:
    keys.write_keys(output, cells, LIFT_SPLAT_COLUMNS, sizes)


def intervals_are_runs(
    output: Tensor, cells: Tensor, interval_starts: Tensor, interval_lengths: Tensor, size: int
) -> None:
    starts, lengths = (layout.dense(each, torch.int64) for each in (interval_starts, interval_lengths))
    is_taken = Scratch(size + 1, torch.int32)
    _compare_with_runs(SERIAL, cells.contiguous(), len(cells), starts, lengths, len(starts), size, is_taken, output)


@kernel
def _compare_with_runs(
    share: Share,
    cells: Buffer,
    points: int,
    starts: Buffer,
    lengths: Buffer,
    intervals: int,
    size: int,
    is_taken: Buffer,
    answer: Buffer,
) -> None:
    answer[0] = 0
    clear(is_taken, size)
    start = 0
    for interval in range(intervals):
        length = lengths[interval]
        if starts[interval] != start or not 0 < length <= points - start:
            return
        cell = cells[start]
        if not 0 <= cell < size or is_taken[cell]:
            return
        is_taken[cell] = 1
        differing_bits = 0
        for point in range(start, start + length):
            differing_bits |= cells[point] ^ cell
        if differing_bits:
            return
        start += length
    answer[0] = int(start == points)
