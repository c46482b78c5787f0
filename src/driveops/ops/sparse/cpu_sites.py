"""Finding sites: the cells that a strided layer reaches, and the distinct ones among cells that repeat.

Each is written to the start of room for as many as there could be, and then copied out.
"""

import math

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.data_dependent import InTwoSteps
from driveops.core.plan import SERIAL
from driveops.cpu import keys
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.keys import SortingRoom, sort_in_place
from driveops.cpu.vector import Buffer
from driveops.ops._shared.cells import outside_error, to_keys
from driveops.ops.sparse import cpu_bitmap
from driveops.ops.sparse.cpu_bitmap import BEFORE_ANY_SLICE, write_cell
from driveops.ops.sparse.cpu_maps import key_of
from driveops.ops.sparse.window import CELL_WIDTH, Triple, Window, as_window, most_reached, output_grid


def _list_output_cells(cells: Tensor, sizes: list[int], *geometry: list[int]) -> tuple[Tensor, Tensor]:
    """Rows that begin with the output cells, and (1,) their number, or −1 if the bitmap met a cell outside the grid."""
    window = as_window(*geometry)
    out_sizes = _output_sizes(sizes, window)
    cells = cells.contiguous()
    room = cells.new_empty((min(most_reached(window) * len(cells), math.prod(out_sizes)), CELL_WIDTH))
    total = memory.empty(1, torch.int64)
    if not cpu_bitmap.list_output_cells(room, total, cells, tuple(sizes), out_sizes, window):
        _list_by_sorting(room, total, cells, out_sizes, window)
    return room, total


def _take_output_cells(listed: tuple[Tensor, Tensor], cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    room, total = listed
    if total.item() < 0:  # A cell outside the grid may still reach an output.
        window = as_window(*geometry)
        _list_by_sorting(room, total, cells.contiguous(), _output_sizes(sizes, window), window)
    return room.narrow_copy(0, 0, total.tolist()[0])


def _output_sizes(sizes: list[int], window: Window) -> Triple:
    return (sizes[0], *output_grid(tuple(sizes[1:]), window))


def _list_by_sorting(room: Tensor, total: Tensor, cells: Tensor, out_sizes: Triple, window: Window) -> None:
    most_keys = most_reached(window) * len(cells)
    positions = Scratch(sum(window.kernel), torch.int64)
    out_keys = order = Scratch(most_keys, torch.int64)
    sorting = keys.sorting_room(most_keys, largest=math.prod(out_sizes))
    _sort_output_keys(SERIAL, window, out_sizes, cells, len(cells), room, total, positions, out_keys, order, sorting)


def _list_distinct_cells(cells: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Rows that begin with the distinct cells, (1,) their number or −1 if one is outside, and each row's site."""
    count, width = cells.shape
    outside = math.prod(sizes)
    cell_keys = keys.to_keys(cells, sizes) if width <= keys.MOST_AXES else to_keys(cells, sizes)
    sorted_keys, order = keys.sort(cell_keys, largest=outside)
    room = cells.new_empty((count, width))
    total = memory.empty(1, torch.int64)
    sites = memory.empty(count, torch.int64)
    _number_runs(SERIAL, sorted_keys, order, outside, cells.contiguous(), (count, width), room, total, sites)
    return room, total, sites


def _take_distinct_cells(listed: tuple[Tensor, ...], cells: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    room, total, sites = listed
    (count,) = total.tolist()
    if count < 0:
        raise outside_error(cells, sizes)
    return room.narrow_copy(0, 0, count), sites


sparse_output_cells = InTwoSteps(_list_output_cells, _take_output_cells)
sparse_distinct_cells = InTwoSteps(_list_distinct_cells, _take_distinct_cells)


@inline
def _list_outputs_along(window: Window, axis: int, position: int, size: int, outputs: Buffer) -> int:
    """Lists the output positions along one axis whose windows hold `position`, and returns how many there are."""
    count = 0
    for tap in range(window.kernel[axis]):
        output, remainder = divmod(position + window.padding[axis] - tap * window.dilation[axis], window.stride[axis])
        outputs[count] = output  # It stays only if the count moves on. A branch would be hard to predict.
        count += (remainder == 0) & (output >= 0) & (output < size)
    return count


@inline
def _list_output_keys(
    window: Window, out_sizes: Triple, cells: Buffer, count: int, positions: Buffer, out_keys: Buffer
) -> int:
    """Lists the key of each output cell once for each of (count, 4) `cells` in its window, and returns how many."""
    xs = positions
    ys = xs + window.kernel[0]
    zs = ys + window.kernel[1]
    found = 0
    for row in range(count):
        cell = cells + CELL_WIDTH * row
        if not 0 <= cell[0] < out_sizes[0]:
            continue
        x_count = _list_outputs_along(window, 0, cell[1], out_sizes[1], xs)
        y_count = _list_outputs_along(window, 1, cell[2], out_sizes[2], ys)
        z_count = _list_outputs_along(window, 2, cell[3], out_sizes[3], zs)
        for i in range(x_count):
            for j in range(y_count):
                for k in range(z_count):
                    out_keys[found] = key_of(out_sizes, cell[0], xs[i], ys[j], zs[k])
                    found += 1
    return found


@kernel
def _sort_output_keys(
    share: Share,
    window: Window,
    out_sizes: Triple,
    cells: Buffer,
    count: int,
    out_cells: Buffer,
    total: Buffer,
    positions: Buffer,
    out_keys: Buffer,
    order: Buffer,
    sorting: SortingRoom,
) -> None:
    """Writes to (M, 4) `out_cells`, in order, those that (count, 4) `cells` reach, and M to `total`."""
    found = _list_output_keys(window, out_sizes, cells, count, positions, out_keys)
    sort_in_place(out_keys, order, found, sorting)
    current = BEFORE_ANY_SLICE
    sites = 0
    for place in range(found):
        if place == 0 or out_keys[place] != out_keys[place - 1]:
            current = write_cell(out_sizes, out_keys[place], current, out_cells + CELL_WIDTH * sites)
            sites += 1
    total[0] = sites


@kernel
def _number_runs(
    share: Share,
    sorted_keys: Buffer,
    order: Buffer,
    outside: int,
    cells: Buffer,
    shape: tuple[int, int],
    distinct: Buffer,
    total: Buffer,
    sites: Buffer,
) -> None:
    """Each run of equal keys is a site. Gives each of (N, D) `cells` its site and each site its cell."""
    count, width = shape
    site = -1
    previous_key = -1
    for place in range(count):
        row = order[place]
        site += sorted_keys[place] != previous_key
        previous_key = sorted_keys[place]
        sites[row] = site
        for axis in range(width):
            distinct[site * width + axis] = cells[row * width + axis]
    total[0] = -1 if previous_key == outside else site + 1
