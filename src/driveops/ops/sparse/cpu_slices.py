"""Neighbour tables from dense slices of the grid.

A slice is the cells that have one batch and one x. The few slices under a window are laid out densely, with padding,
and hold the row at each place or −1. They fit the cache, and a neighbour is then one load, with no search or branch.
They form a ring: as the window moves along x, the oldest slice is emptied and takes the next one's cells.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import FLOATS_PER_LINE, cached, streaming_plan
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, prefetch
from driveops.ops.sparse.window import CELL_WIDTH, Triple, Window

_LARGEST_RING = 1 << 22  # Places. Each core has a ring.
_PLACES_PER_CELL = 256  # Clearing so many takes less time than searching for one cell's neighbours,
_SLICES_PER_CELL = 4  # and so does passing so many slices.
_WORK_PER_GROUPED_CELL = 8
_INPUT_OUTSIDE, _OUTPUT_OUTSIDE, _REPEATED = range(3)
_AHEAD = 8  # Sites between the one whose entries are written and the one whose are prefetched.


class Placing(NamedTuple):
    """Where cells lie in the padded grid. An output lies at its window's last x, first y and first z."""

    sizes: Triple  # (batch, X, Y, Z), which hold all the cells that can be placed.
    steps: Triple  # Slices for each batch and x, and places for each y and z.
    first_slice: int
    first_place: int


class Layout(NamedTuple):
    inputs: Placing
    outputs: Placing
    slices: int  # Of all the batch.
    ring_slices: int
    slice_size: int  # Places.


class Groups(NamedTuple):
    """Cells, grouped by their slice."""

    starts: Buffer  # (slices + 2,): each slice's first member.
    members: Buffer  # (cells, 2): a cell's row, and its place in the slice.


def fill_table(table: Tensor, cells: Tensor, out_cells: Tensor, sizes: Triple, window: Window) -> Tensor | None:
    """Does nothing and returns None if the grid is too large for so few cells.

    Otherwise it returns three flags: an input is outside the grid, an output is, an input appears twice. With any of
    them the table means nothing.
    """
    layout = _lay_out(sizes, window)
    counts = (cells.shape[0], out_cells.shape[0])
    total = sum(counts)
    ring_size = layout.ring_slices * layout.slice_size
    if ring_size > min(_LARGEST_RING, _PLACES_PER_CELL * total) or layout.slices > _SLICES_PER_CELL * total:
        return None
    platform = settings.current_platform()
    groups = memory.empty(2 * (layout.slices + 2 + total), torch.int32)
    faults = memory.empty(_REPEATED + 1, torch.int64)
    plan = streaming_plan("list of cells", 2, _WORK_PER_GROUPED_CELL * total // 2, platform)
    _group_both(plan, layout, cells, out_cells, counts, groups, faults)
    taps = table.shape[1]
    plan = streaming_plan("cell", total, taps, platform)
    ring = Scratch(ring_size, torch.int32)
    _read_slices(plan, layout, window, counts, groups, table, faults, ring, Scratch(taps, torch.int64))
    return faults


@cached
def _lay_out(sizes: Triple, window: Window) -> Layout:
    batch, *sides = sizes
    _, stride, padding, _ = window
    spans = [(taps - 1) * step + 1 for taps, step in zip(window.kernel, window.dilation, strict=True)]
    # Every window that starts before the end of the padding: those of any strided or submanifold layer.
    out_sides = [(side - 1 + 2 * pad) // step + 1 for side, pad, step in zip(sides, padding, stride, strict=True)]
    padded_x, padded_y, padded_z = (
        max(side + pad, (out_side - 1) * step + span)
        for side, pad, out_side, step, span in zip(sides, padding, out_sides, stride, spans, strict=True)
    )
    inputs = Placing(sizes, (padded_x, 1, padded_z, 1), padding[0], padding[1] * padded_z + padding[2])
    outputs = Placing((batch, *out_sides), (padded_x, stride[0], stride[1] * padded_z, stride[2]), spans[0] - 1, 0)
    return Layout(inputs, outputs, batch * padded_x, spans[0], padded_y * padded_z)


@inline
def _split(layout: Layout, counts: tuple[int, int], groups: Buffer) -> tuple[Groups, Groups]:
    """Those of the inputs and those of the outputs, which share one allocation."""
    inputs = Groups(groups, groups + (layout.slices + 2))
    rest = inputs.members + 2 * counts[0]
    return inputs, Groups(rest, rest + (layout.slices + 2))


@kernel
def _group_both(
    share: Share,
    layout: Layout,
    cells: Buffer,
    out_cells: Buffer,
    counts: tuple[int, int],
    groups: Buffer,
    faults: Buffer,
) -> None:
    """Unit 0 groups the inputs, and unit 1 the outputs."""
    for unit in range(share.start, share.stop):
        placing = layout.outputs if unit else layout.inputs
        grouped = _split(layout, counts, groups)[unit]
        are_inside = _group(placing, out_cells if unit else cells, counts[unit], layout.slices, grouped)
        faults[_OUTPUT_OUTSIDE if unit else _INPUT_OUTSIDE] = 0 if are_inside else 1
    if share.start == 0:
        faults[_REPEATED] = 0


@inline
def _slice_of(placing: Placing, cell: Buffer) -> int:
    return placing.first_slice + cell[0] * placing.steps[0] + cell[1] * placing.steps[1]


@inline
def _group(placing: Placing, cells: Buffer, count: int, slices: int, groups: Groups) -> bool:
    """A counting sort. The counts lie two entries late, so that moving the cells leaves each start where it belongs."""
    starts = groups.starts
    for number in range(slices + 2):
        starts[number] = 0
    for row in range(count):
        cell = cells + CELL_WIDTH * row
        for axis in range(CELL_WIDTH):
            if not 0 <= cell[axis] < placing.sizes[axis]:
                return False
        starts[_slice_of(placing, cell) + 2] += 1
    for number in range(slices):
        starts[number + 2] += starts[number + 1]
    for row in range(count):
        cell = cells + CELL_WIDTH * row
        cursor = starts + (_slice_of(placing, cell) + 1)
        member = cursor[0]
        cursor[0] = member + 1
        groups.members[2 * member] = row
        groups.members[2 * member + 1] = placing.first_place + cell[2] * placing.steps[2] + cell[3] * placing.steps[3]
    return True


@kernel
def _read_slices(
    share: Share,
    layout: Layout,
    window: Window,
    counts: tuple[int, int],
    groups: Buffer,
    table: Buffer,
    faults: Buffer,
    ring: Buffer,
    offsets: Buffer,
) -> None:
    """Fills (M, K) `table`. Units are all the cells, slice by slice. A share has the slices that start in it."""
    if faults[_INPUT_OUTSIDE] or faults[_OUTPUT_OUTSIDE]:
        return
    inputs, outputs = _split(layout, counts, groups)
    first = _first_slice_from(share.start, inputs, outputs)
    stop = _first_slice_from(share.stop, inputs, outputs)
    oldest = max(0, first - layout.ring_slices + 1)
    for place in range(layout.ring_slices * layout.slice_size):
        ring[place] = -1
    for number in range(oldest, stop):
        places = ring + number % layout.ring_slices * layout.slice_size
        leaving = number - layout.ring_slices
        if leaving >= oldest:
            for member in range(inputs.starts[leaving], inputs.starts[leaving + 1]):
                places[inputs.members[2 * member + 1]] = -1
        for member in range(inputs.starts[number], inputs.starts[number + 1]):
            place = inputs.members[2 * member + 1]
            if places[place] >= 0:
                faults[_REPEATED] = 1
            places[place] = inputs.members[2 * member]

        if number >= first and outputs.starts[number] < outputs.starts[number + 1]:
            taps = _list_offsets(layout, window, number, offsets)
            for member in range(outputs.starts[number], outputs.starts[number + 1]):
                upcoming = outputs.members[2 * min(member + _AHEAD, counts[1] - 1)] * taps
                prefetch(table, upcoming)
                prefetch(table, upcoming + FLOATS_PER_LINE)
                prefetch(table, upcoming + taps - 1)
                entries = table + outputs.members[2 * member] * taps
                corner = ring + outputs.members[2 * member + 1]
                for tap in range(taps):
                    entries[tap] = corner[offsets[tap]]


@inline
def _first_slice_from(unit: int, inputs: Groups, outputs: Groups) -> int:
    number = 0
    while inputs.starts[number] + outputs.starts[number] < unit:
        number += 1
    return number


@inline
def _list_offsets(layout: Layout, window: Window, last_slice: int, offsets: Buffer) -> int:
    """Where in the ring each tap lies from an output's place, for windows that end at that slice. Returns how many."""
    y_step = layout.inputs.steps[2] * window.dilation[1]
    tap = 0
    for tap_x in range(window.kernel[0]):
        in_ring = (last_slice + 1 + tap_x * window.dilation[0]) % layout.ring_slices
        for tap_y in range(window.kernel[1]):
            for tap_z in range(window.kernel[2]):
                offsets[tap] = in_ring * layout.slice_size + tap_y * y_step + tap_z * window.dilation[2]
                tap += 1
    return tap
