"""Neighbour tables from sorted keys.

When the output sites are visited in the order of their keys, the key under any one tap only grows. So each (x, y)
column of taps keeps a cursor in the sorted input, which walks through it once; nothing is hashed or searched.
"""

import math

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import SERIAL, streaming_plan
from driveops.cpu import keys
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer
from driveops.ops.sparse.reference import check_sorted_sites
from driveops.ops.sparse.window import Triple, Window, make_window, most_reached, output_grid


def sparse_neighbours(table: Tensor, cells: Tensor, out_cells: Tensor, sizes: list[int], *geometry: list[int]) -> None:
    window, cells, out_cells = make_window(*geometry), cells.contiguous(), out_cells.contiguous()
    ordered, order = keys.sort(keys.to_keys(cells, sizes), math.prod(sizes))
    check_sorted_sites(cells, sizes, ordered, order)
    # Other output cells come from `sparse_output_cells`, already sorted. Any order is right, but others are slow.
    visits = order if out_cells is cells else torch.arange(len(out_cells), device="cpu")
    plan = streaming_plan("output site", len(table), 4 * table.shape[1], settings.current_platform())
    cursors = Scratch(window.kernel[0] * window.kernel[1], torch.int64)
    _find_neighbours(plan, window, tuple(sizes), ordered, order, len(cells), out_cells, visits, table, cursors)


def sparse_output_cells(cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    window = make_window(*geometry)
    out_sizes = (sizes[0], *output_grid(tuple(sizes[1:]), window))
    reached, total = memory.empty(most_reached(window) * len(cells), torch.int64), memory.empty(1, torch.int64)
    landed = Scratch(sum(window.kernel), torch.int64)
    _reach(SERIAL, window, out_sizes, cells.contiguous(), len(cells), landed, reached, total)
    distinct = keys.sort(reached[: int(total)], math.prod(out_sizes))[0].unique_consecutive()
    out_cells = cells.new_empty((len(distinct), 4))
    _unpack(streaming_plan("site", len(distinct), 64, settings.current_platform()), out_sizes, distinct, out_cells)
    return out_cells


def sparse_transpose(transposed: Tensor, table: Tensor, rows: int) -> None:
    plan = streaming_plan("output site", len(table), 2 * table.shape[1], settings.current_platform())
    _transpose(plan, table.contiguous(), table.shape[1], rows, transposed.fill_(-1))


@inline
def _first_not_below(ordered: Buffer, count: int, cursor: int, key: int) -> int:
    """The first place whose key is not below `key`. It is usually at the cursor or just after it."""
    low, high = 0, cursor
    if cursor == 0 or ordered[cursor - 1] < key:
        for _ in range(4):
            if cursor == count or ordered[cursor] >= key:
                return cursor
            cursor += 1
        low, high = cursor, min(cursor + 4, count)
        while high < count and ordered[high] < key:
            low, high = high, min(high + 4 * (high - low), count)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ordered[middle] < key else (low, middle)
    return low


@kernel
def _find_neighbours(
    share: Share,
    w: Window,
    sizes: Triple,
    ordered: Buffer,
    order: Buffer,
    count: int,
    out_cells: Buffer,
    visits: Buffer,
    table: Buffer,
    cursors: Buffer,
) -> None:
    columns, depth = w.kernel[0] * w.kernel[1], w.kernel[2]
    for column in range(columns):
        cursors[column] = 0
    for visit in range(share.start, share.stop):
        cell, row = out_cells + 4 * visits[visit], table + visits[visit] * columns * depth
        for tap in range(columns * depth):
            row[tap] = -1
        bottom = cell[3] * w.stride[2] - w.padding[2]
        low, high = max(bottom, 0), min(bottom + (depth - 1) * w.dilation[2], sizes[3] - 1)
        for i in range(w.kernel[0] if 0 <= cell[0] < sizes[0] and low <= high else 0):
            x = cell[1] * w.stride[0] - w.padding[0] + i * w.dilation[0]
            for j in range(w.kernel[1] if 0 <= x < sizes[1] else 0):
                y, column = cell[2] * w.stride[1] - w.padding[1] + j * w.dilation[1], i * w.kernel[1] + j
                if not 0 <= y < sizes[2]:
                    continue
                floor = ((cell[0] * sizes[1] + x) * sizes[2] + y) * sizes[3]
                place = cursors[column] = _first_not_below(ordered, count, cursors[column], floor + low)
                while place < count and ordered[place] <= floor + high:
                    rise = ordered[place] - floor - bottom
                    tap, rest = (rise, 0) if w.dilation[2] == 1 else divmod(rise, w.dilation[2])
                    if rest == 0:
                        row[column * depth + tap] = order[place]
                    place += 1


@inline
def _land(w: Window, axis: int, position: int, size: int, landed: Buffer) -> int:
    """Lists the output positions along one axis whose windows hold `position`, and returns how many there are."""
    count = 0
    for tap in range(w.kernel[axis]):
        output, rest = divmod(position + w.padding[axis] - tap * w.dilation[axis], w.stride[axis])
        landed[count] = output
        count += (rest == 0) & (output >= 0) & (output < size)
    return count


@kernel
def _reach(
    share: Share, w: Window, sizes: Triple, cells: Buffer, count: int, landed: Buffer, reached: Buffer, total: Buffer
) -> None:
    """Lists the key of every output cell, once for each input that reaches it."""
    xs, ys, zs, found = landed, landed + w.kernel[0], landed + (w.kernel[0] + w.kernel[1]), 0
    for row in range(count):
        cell = cells + 4 * row
        along_y, along_z = _land(w, 1, cell[2], sizes[2], ys), _land(w, 2, cell[3], sizes[3], zs)
        for i in range(_land(w, 0, cell[1], sizes[1], xs) if 0 <= cell[0] < sizes[0] else 0):
            for j in range(along_y):
                for k in range(along_z):
                    reached[found] = ((cell[0] * sizes[1] + xs[i]) * sizes[2] + ys[j]) * sizes[3] + zs[k]
                    found += 1
    total[0] = found


@kernel
def _unpack(share: Share, sizes: Triple, distinct: Buffer, cells: Buffer) -> None:
    for row in range(share.start, share.stop):
        key = distinct[row]
        for axis in range(3, -1, -1):
            key, cells[4 * row + axis] = divmod(key, sizes[axis])


@kernel
def _transpose(share: Share, table: Buffer, taps: int, rows: int, transposed: Buffer) -> None:
    for site in range(share.start, share.stop):
        for tap in range(taps):
            row = table[site * taps + tap]
            if 0 <= row < rows:
                transposed[row * taps + tap] = site
