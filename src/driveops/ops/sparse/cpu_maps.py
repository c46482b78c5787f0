"""Neighbour tables from sorted keys.

When the output sites are visited in the order of their keys, the key under any one tap only grows. So each (x, y)
column of taps keeps a cursor in the sorted input, which walks through it once; nothing is hashed or searched.

That serves any grid, and names a bad cell. `cpu_slices` and `cpu_bitmap` are tried first, and serve the usual scans.
"""

import math

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import SERIAL, streaming_plan
from driveops.cpu import keys
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer
from driveops.ops._shared.cells import outside_error
from driveops.ops.sparse import cpu_bitmap, cpu_slices, reference
from driveops.ops.sparse.reference import check_sorted_sites
from driveops.ops.sparse.window import Triple, Window, as_window, most_reached, output_grid

_CELL_WIDTH = 4  # A cell is (batch, x, y, z).
_LINEAR_STEPS = 4  # A search tries so many places one by one before it gallops.
_GALLOP_FACTOR = 4
_WORK_PER_SEARCHED_TAP = 4
_WORK_PER_TRANSPOSED_TAP = 2
_WORK_PER_UNPACKED_KEY = 64


def sparse_neighbours(table: Tensor, cells: Tensor, out_cells: Tensor, sizes: list[int], *geometry: list[int]) -> None:
    window = as_window(*geometry)
    cells = cells.contiguous()
    out_cells = out_cells.contiguous()
    if cpu_slices.fill_table(table, cells, out_cells, tuple(sizes), window):
        return
    sorted_keys, order = keys.sort(keys.to_keys(cells, sizes), largest=math.prod(sizes))
    check_sorted_sites(cells, sizes, sorted_keys, order)
    # Other output cells come from `sparse_output_cells`, already sorted. Any order is right, but others are slow.
    site_order = order if out_cells is cells else torch.arange(len(out_cells), device="cpu")
    sites, taps = table.shape
    plan = streaming_plan("output site", sites, _WORK_PER_SEARCHED_TAP * taps, settings.current_platform())
    cursors = Scratch(window.kernel[0] * window.kernel[1], torch.int64)
    _find_neighbours(plan, window, tuple(sizes), sorted_keys, order, len(cells), out_cells, site_order, table, cursors)


def sparse_output_cells(cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    window = as_window(*geometry)
    out_sizes = (sizes[0], *output_grid(tuple(sizes[1:]), window))
    cells = cells.contiguous()
    out_cells = cpu_bitmap.find_output_cells(cells, tuple(sizes), out_sizes, window)
    if out_cells is not None:
        return out_cells
    out_keys = memory.empty(most_reached(window) * len(cells), torch.int64)
    total = memory.empty(1, torch.int64)
    positions = Scratch(sum(window.kernel), torch.int64)
    _list_output_keys(SERIAL, window, out_sizes, cells, len(cells), positions, out_keys, total)

    sorted_keys, _ = keys.sort(out_keys[: int(total)], largest=math.prod(out_sizes))
    distinct = sorted_keys.unique_consecutive()
    out_cells = cells.new_empty((len(distinct), _CELL_WIDTH))
    plan = streaming_plan("site", len(distinct), _WORK_PER_UNPACKED_KEY, settings.current_platform())
    _unpack(plan, out_sizes, distinct, out_cells)
    return out_cells


def sparse_distinct_cells(cells: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    if len(sizes) > keys.MOST_AXES:
        return reference.sparse_distinct_cells(cells, sizes)
    count = len(cells)
    sorted_keys, order = keys.sort(keys.to_keys(cells, sizes), largest=math.prod(sizes))
    if count and sorted_keys[-1] == math.prod(sizes):
        raise outside_error(cells, sizes)
    sites = memory.empty(count, torch.int64)
    site_rows = memory.empty(count, torch.int64)
    total = memory.empty(1, torch.int64)
    _number_runs(SERIAL, sorted_keys, order, count, sites, site_rows, total)
    return cells.index_select(0, site_rows[: int(total)]), sites


def sparse_transpose(transposed: Tensor, table: Tensor, rows: int) -> None:
    sites, taps = table.shape
    plan = streaming_plan("output site", sites, _WORK_PER_TRANSPOSED_TAP * taps, settings.current_platform())
    transposed.fill_(-1)
    _transpose(plan, table.contiguous(), taps, rows, transposed)


@inline
def _key(sizes: Triple, batch: int, x: int, y: int, z: int) -> int:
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
        cell = out_cells + _CELL_WIDTH * site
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
                column_key = _key(sizes, cell[0], x, y, 0)
                place = _lower_bound(sorted_keys, count, cursors[column], column_key + lowest_z)
                cursors[column] = place
                while place < count and sorted_keys[place] <= column_key + highest_z:
                    offset_z = sorted_keys[place] - column_key - first_z
                    # Most layers have no dilation, and are spared the division.
                    tap_z, remainder = (offset_z, 0) if dilation_z == 1 else divmod(offset_z, dilation_z)
                    if remainder == 0:
                        neighbours[column * depth + tap_z] = order[place]
                    place += 1


@inline
def _list_outputs_along(window: Window, axis: int, position: int, size: int, outputs: Buffer) -> int:
    """Lists the output positions along one axis whose windows hold `position`, and returns how many there are."""
    count = 0
    for tap in range(window.kernel[axis]):
        output, remainder = divmod(position + window.padding[axis] - tap * window.dilation[axis], window.stride[axis])
        outputs[count] = output  # It stays only if the count moves on. A branch would be hard to predict.
        count += (remainder == 0) & (output >= 0) & (output < size)
    return count


@kernel
def _list_output_keys(
    share: Share,
    window: Window,
    out_sizes: Triple,
    cells: Buffer,
    count: int,
    positions: Buffer,
    out_keys: Buffer,
    total: Buffer,
) -> None:
    """Lists the key of each output cell once for each of (count, 4) `cells` in its window. `total` gets how many."""
    xs = positions
    ys = xs + window.kernel[0]
    zs = ys + window.kernel[1]
    found = 0
    for row in range(count):
        cell = cells + _CELL_WIDTH * row
        if not 0 <= cell[0] < out_sizes[0]:
            continue
        x_count = _list_outputs_along(window, 0, cell[1], out_sizes[1], xs)
        y_count = _list_outputs_along(window, 1, cell[2], out_sizes[2], ys)
        z_count = _list_outputs_along(window, 2, cell[3], out_sizes[3], zs)
        for i in range(x_count):
            for j in range(y_count):
                for k in range(z_count):
                    out_keys[found] = _key(out_sizes, cell[0], xs[i], ys[j], zs[k])
                    found += 1
    total[0] = found


@kernel
def _unpack(share: Share, sizes: Triple, cell_keys: Buffer, cells: Buffer) -> None:
    """Turns (M,) keys back into (M, 4) `cells`."""
    for row in range(share.start, share.stop):
        key = cell_keys[row]
        for axis in range(_CELL_WIDTH - 1, -1, -1):
            key, position = divmod(key, sizes[axis])
            cells[_CELL_WIDTH * row + axis] = position


@kernel
def _number_runs(
    share: Share, sorted_keys: Buffer, order: Buffer, count: int, sites: Buffer, site_rows: Buffer, total: Buffer
) -> None:
    """Each run of equal keys is a site. Gives each row its site and each site one of its rows, and counts the sites."""
    site = -1
    previous_key = -1
    for place in range(count):
        site += sorted_keys[place] != previous_key
        previous_key = sorted_keys[place]
        sites[order[place]] = site
        site_rows[site] = order[place]
    total[0] = site + 1


@kernel
def _transpose(share: Share, table: Buffer, taps: int, rows: int, transposed: Buffer) -> None:
    """Writes into (rows, K) `transposed` the site that has each row under each tap of (M, K) `table`."""
    for site in range(share.start, share.stop):
        for tap in range(taps):
            row = table[site * taps + tap]
            if 0 <= row < rows:
                transposed[row * taps + tap] = site
