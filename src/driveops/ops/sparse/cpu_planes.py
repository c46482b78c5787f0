"""Copies between (N, C) rows and (G, C, P) planes. A unit of work is a run of one group's places, in all its planes."""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, replay, settings
from driveops.core.plan import SERIAL, cached, ceil_div
from driveops.cpu import keys, layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, clear
from driveops.ops._shared.cells import outside_error, to_keys
from driveops.ops.sparse import plan as cpu_plan
from driveops.ops.sparse.plan import PLACES_PER_RUN


class Sizes(NamedTuple):
    rows: int  # N
    channels: int  # C
    places: int  # P
    runs: int  # Of each group.


class Entries(NamedTuple):
    """The places of a run that have a row."""

    places: Buffer  # Counted from the run's first.
    starts: Buffer  # Where each one's row starts in the features.


def sparse_row_grid(grid: Tensor, cells: Tensor, sizes: list[int]) -> None:
    cell_keys = keys.to_keys(cells, sizes) if len(sizes) <= keys.MOST_AXES else to_keys(cells, sizes)
    outside = memory.empty(1, torch.int64)
    _note_rows(SERIAL, cell_keys, cells.shape[0], grid.numel(), grid, outside)
    replay.check_values(_refuse_outside, outside, cells, sizes)


def _refuse_outside(outside: Tensor, cells: Tensor, sizes: list[int]) -> None:
    if outside.item():
        raise outside_error(cells, sizes)


def sparse_planes(output: Tensor, features: Tensor, table: Tensor) -> None:
    plan = cpu_plan.sparse_planes(settings.current_platform(), features, table)
    _write_planes(plan, _measure(features, table), table.contiguous(), features.contiguous(), output, _scratch())


def sparse_planes_backward(
    gradients: list[Tensor], grad: Tensor, features: Tensor, table: Tensor, needed: list[bool]
) -> None:
    plan = cpu_plan.sparse_planes(settings.current_platform(), features, table)
    for gradient in gradients:
        with layout.filling(gradient) as rows:
            layout.zero(rows)  # A row may have no place.
            _read_planes(plan, _measure(features, table), table.contiguous(), grad.contiguous(), rows, _scratch())


def _measure(features: Tensor, table: Tensor) -> Sizes:
    rows, channels = features.shape
    return Sizes(rows, channels, table.shape[1], ceil_div(table.shape[1], PLACES_PER_RUN))


@cached
def _scratch() -> Entries:
    return Entries(Scratch(PLACES_PER_RUN, torch.int64), Scratch(PLACES_PER_RUN, torch.int64))  # type: ignore[arg-type]


@kernel
def _note_rows(share: Share, cell_keys: Buffer, count: int, places: int, grid: Buffer, outside: Buffer) -> None:
    """Writes each row's number at its key, on one core, so that the last of equal keys stays."""
    outside[0] = 0
    for place in range(places):
        grid[place] = -1
    for row in range(count):
        if cell_keys[row] < places:
            grid[cell_keys[row]] = row
        else:
            outside[0] += 1


@inline
def _list_entries(sizes: Sizes, table: Buffer, unit: int, entries: Entries) -> tuple[int, int, int]:
    """Returns where the run starts in its group's first plane, its length, and how many entries it has."""
    group, run = (unit, 0) if sizes.runs == 1 else divmod(unit, sizes.runs)
    first = run * PLACES_PER_RUN
    length = min(PLACES_PER_RUN, sizes.places - first)
    count = 0
    for place in range(length):
        row = table[group * sizes.places + first + place]
        # The entry stays only if the count moves on. A branch would be hard to predict.
        entries.places[count] = place
        entries.starts[count] = row * sizes.channels
        count += (row >= 0) & (row < sizes.rows)
    return group * sizes.channels * sizes.places + first, length, count


@kernel
def _write_planes(share: Share, sizes: Sizes, table: Buffer, rows: Buffer, planes: Buffer, entries: Entries) -> None:
    """Each piece is cleared just before its entries are written, while it is in the cache."""
    for unit in range(share.start, share.stop):
        start, length, count = _list_entries(sizes, table, unit, entries)
        if sizes.runs == 1:  # The group's planes are short, and one piece of memory.
            clear(planes + start, sizes.channels * length)
            for entry in range(count):
                source = rows + entries.starts[entry]
                target = planes + (start + entries.places[entry])
                for channel in range(sizes.channels):
                    target[channel * sizes.places] = source[channel]
        else:
            for channel in range(sizes.channels):
                plane = planes + (start + channel * sizes.places)
                clear(plane, length)
                for entry in range(count):
                    plane[entries.places[entry]] = rows[entries.starts[entry] + channel]


@kernel
def _read_planes(share: Share, sizes: Sizes, table: Buffer, planes: Buffer, rows: Buffer, entries: Entries) -> None:
    """The reverse of `_write_planes`, in the same order."""
    for unit in range(share.start, share.stop):
        start, _, count = _list_entries(sizes, table, unit, entries)
        if sizes.runs == 1:
            for entry in range(count):
                source = planes + (start + entries.places[entry])
                target = rows + entries.starts[entry]
                for channel in range(sizes.channels):
                    target[channel] = source[channel * sizes.places]
        else:
            for channel in range(sizes.channels):
                plane = planes + (start + channel * sizes.places)
                for entry in range(count):
                    rows[entries.starts[entry] + channel] = plane[entries.places[entry]]
