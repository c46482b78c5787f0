"""Neighbour tables from sorted keys.

When the output sites are visited in the order of their keys, the key under any one tap only grows. So each (x, y)
column of taps keeps a cursor in the sorted input, which walks through it once; nothing is hashed or searched.

That serves any grid, and names a bad cell. `cpu_slices` is tried first, and serves the usual scans.
"""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import memory, replay, settings
from driveops.core.plan import SERIAL, streaming_plan
from driveops.cpu import keys
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer
from driveops.ops.sparse import cpu_slices
from driveops.ops.sparse.bad_cells import check_sites
from driveops.ops.sparse.window import CELL_WIDTH, Triple, Window, as_window

_LINEAR_STEPS = 4  # A search tries so many places one by one before it gallops.
_GALLOP_FACTOR = 4
_WORK_PER_SEARCHED_TAP = 4
_WORK_PER_TRANSPOSED_TAP = 2


def sparse_neighbours(table: Tensor, cells: Tensor, out_cells: Tensor, sizes: list[int], *geometry: list[int]) -> None:
    arguments = (table, cells.contiguous(), out_cells.contiguous(), tuple(sizes), as_window(*geometry))
    faults = cpu_slices.fill_table(*arguments)
    if faults is None:
        _fill_from_sorted_keys(*arguments)
    else:
        replay.check_values(_fill_again_after, faults, *arguments)


def _fill_again_after(faults: Tensor, *arguments: Any) -> None:
    if any(faults.tolist()):
        _fill_from_sorted_keys(*arguments)


def _fill_from_sorted_keys(table: Tensor, cells: Tensor, out_cells: Tensor, sizes: Triple, window: Window) -> None:
    count = len(cells)
    sites, taps = table.shape
    sorted_keys, order = keys.sort(keys.to_keys(cells, sizes), largest=math.prod(sizes))
    fault = memory.empty(1, torch.int64)
    _find_fault(SERIAL, sorted_keys, count, math.prod(sizes), fault)
    replay.check_values(_name_bad_cell, fault, cells, sizes)
    # The outputs are the same cells, or come sorted. Any order is right, but others are slow.
    site_order = order if sites == count else torch.arange(sites, device="cpu")
    plan = streaming_plan("output site", sites, _WORK_PER_SEARCHED_TAP * taps, settings.current_platform())
    cursors = Scratch(window.kernel[0] * window.kernel[1], torch.int64)
    _find_neighbours(plan, window, sizes, sorted_keys, order, count, out_cells, site_order, table, cursors)


def _name_bad_cell(fault: Tensor, cells: Tensor, sizes: Triple) -> None:
    if fault.item():
        check_sites(cells, sizes)


def sparse_transpose(transposed: Tensor, table: Tensor, rows: int) -> None:
    sites, taps = table.shape
    plan = streaming_plan("output site", sites, _WORK_PER_TRANSPOSED_TAP * taps, settings.current_platform())
    transposed.fill_(-1)
    _transpose(plan, table.contiguous(), taps, rows, transposed)


@inline
def key_of(sizes: Triple, batch: int, x: int, y: int, z: int) -> int:
    return ((batch * sizes[1] + x) * sizes[2] + y) * sizes[3] + z


@inline
def _lower_bound(sorted_keys: Buffer, count: int, cursor: int, key: int) -> int:
    """The first place whose key is not below `key`. It is usually at the cursor or just after it."""
    low = 0
    high = cursor
    if cursor == 0 or sorted_keys[cursor - 1] < key:  # It is not behind the cursor.
        for _ in range(_LINEAR_STEPS):
            if cursor == count or sorted_keys[cursor] >= key:
                return cursor
            cursor += 1
        # Gallop: take ever longer steps, until one passes the key.
        low = cursor
        high = min(cursor + _LINEAR_STEPS, count)
        while high < count and sorted_keys[high] < key:
            step = _GALLOP_FACTOR * (high - low)
            low = high
            high = min(high + step, count)
    while low < high:
        middle = (low + high) >> 1
        if sorted_keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _find_neighbours(
    share: Share,
    window: Window,
    sizes: Triple,
    sorted_keys: Buffer,
    order: Buffer,
    count: int,
    out_cells: Buffer,
    site_order: Buffer,
    table: Buffer,
    cursors: Buffer,
) -> None:
    """Fills (M, K) `table` for (M, 4) `out_cells`, which it visits in `site_order`.

    `sorted_keys` are those of the `count` input cells, and `order` has the row of each. The cells under one column of
    taps differ only in z, so they are one run of `sorted_keys`.
    """
    columns = window.kernel[0] * window.kernel[1]
    depth = window.kernel[2]
    dilation_z = window.dilation[2]
    for column in range(columns):
        cursors[column] = 0
    for visit in range(share.start, share.stop):
        site = site_order[visit]
        cell = out_cells + CELL_WIDTH * site
        neighbours = table + site * columns * depth
        for tap in range(columns * depth):
            neighbours[tap] = -1

        # The z of the window's first tap, and of the part of the window that is in the grid.
        first_z = cell[3] * window.stride[2] - window.padding[2]
        lowest_z = max(first_z, 0)
        highest_z = min(first_z + (depth - 1) * dilation_z, sizes[3] - 1)
        if not (0 <= cell[0] < sizes[0] and lowest_z <= highest_z):
            continue
        for tap_x in range(window.kernel[0]):
            x = cell[1] * window.stride[0] - window.padding[0] + tap_x * window.dilation[0]
            if not 0 <= x < sizes[1]:
                continue
            for tap_y in range(window.kernel[1]):
                y = cell[2] * window.stride[1] - window.padding[1] + tap_y * window.dilation[1]
                if not 0 <= y < sizes[2]:
                    continue
                column = tap_x * window.kernel[1] + tap_y
                column_key = key_of(sizes, cell[0], x, y, 0)
                place = _lower_bound(sorted_keys, count, cursors[column], column_key + lowest_z)
                cursors[column] = place
                while place < count and sorted_keys[place] <= column_key + highest_z:
                    offset_z = sorted_keys[place] - column_key - first_z
                    # Most layers have no dilation, and are spared the division.
                    tap_z, remainder = (offset_z, 0) if dilation_z == 1 else divmod(offset_z, dilation_z)
                    if remainder == 0:
                        neighbours[column * depth + tap_z] = order[place]
                    place += 1


@kernel
def _find_fault(share: Share, sorted_keys: Buffer, count: int, outside: int, fault: Buffer) -> None:
    """Sets (1,) `fault` to whether a key is that of a cell outside the grid, or appears twice."""
    found = count > 0 and sorted_keys[count - 1] == outside
    for place in range(1, count):
        found |= sorted_keys[place] == sorted_keys[place - 1]
    fault[0] = 1 if found else 0


@kernel
def _transpose(share: Share, table: Buffer, taps: int, rows: int, transposed: Buffer) -> None:
    """Writes into (rows, K) `transposed` the site that has each row under each tap of (M, K) `table`."""
    for site in range(share.start, share.stop):
        for tap in range(taps):
            row = table[site * taps + tap]
            if 0 <= row < rows:
                transposed[row * taps + tap] = site
