"""One head's maps, copied into frames of zeros, and where samples land on them.

A head is a thin slice of each row of the value, which wastes most of the caches and of the TLB. In a frame it is
dense, its channels are whole vectors, and no corner is off the map. A frame has two rows of zeros above, one below and
one column on each side; a dead sample lands on its first four pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from driveops.core import checks
from driveops.core.plan import round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu import target
from driveops.cpu.bilinear import Cell, Corners, Weights
from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.rows import add_row
from driveops.cpu.vector import Buffer, clear, deinterleave, floor, lanes, load, prefetch, splat, store, where
from driveops.ops.attention.sizes import Sizes
from driveops.ops.feature_maps.cpu import Map

_LOOK_AHEAD = 4  # Queries


class Landings(NamedTuple):
    """Of some consecutive samples. Each row has room for whole vectors."""

    corners: Buffer  # (2, room) int32: the top and the left.
    fractions: Buffer  # (8, room): the corners' weights; down and across; the sample's weight; 1 if it is live.
    room: int


def frame_width(s: Sizes, dtype: torch.dtype) -> int:
    return round_up(s.channels, target.current().lanes(dtype))


def frame_sizes(table: Sequence[int], width: int) -> list[int]:
    sizes = [(rows + 3) * (columns + 2) * width for rows, columns in zip(table[::4], table[1::4], strict=True)]
    checks.fits_memory("one head of value", 4 * sum(sizes))
    return sizes


def landing_scratch(samples: int, dtype: torch.dtype) -> Landings:
    room = round_up(samples, 16)
    return Landings(Scratch(2 * room, torch.int32), Scratch(8 * room, compute_dtype(dtype)), room)  # type: ignore[arg-type]


@inline
def frame_size(map: Map, width: int) -> int:
    return (map.height + 3) * (map.width + 2) * width


@helper
def fill_frame(s: Sizes, head: Buffer, map: Map, width: int, frame: Buffer) -> None:
    """`head` points into row 0 of a pyramid."""
    pitch, line = s.heads * s.channels, (map.width + 2) * width
    clear(frame, 2 * line + width)
    for y in range(map.height):
        into = frame + ((y + 2) * line + width)
        for x in range(map.width):
            row = head + (map.first_row + y * map.width + x) * pitch
            for i in range(0, width, lanes(frame)):
                prefetch(row, 16 * pitch + i)
                store(into, x * width + i, load(row, i, s.channels - i))
        clear(into + map.width * width, 2 * width)
    clear(frame + (map.height + 2) * line, line)


@helper
def add_frame(s: Sizes, frame: Buffer, map: Map, width: int, head: Buffer) -> None:
    pitch = s.heads * s.channels
    for y in range(map.height):
        for x in range(map.width):
            row = head + (map.first_row + y * map.width + x) * pitch
            for i in range(0, s.channels, 16):
                prefetch(row, 16 * pitch + i)
            add_row(frame + ((y + 2) * (map.width + 2) + x + 1) * width, row, s.channels)


@inline
def fetch_later(buffer: Buffer, per_query: int, count: int) -> None:
    """A head's part of one query lies pages from the last one's, where the processor's prefetcher does not follow."""
    for i in range(0, count, 16):
        prefetch(buffer, _LOOK_AHEAD * per_query + i)


@inline
def land(locations: Buffer, weights: Buffer, heights: Buffer, widths: Buffer, count: int, into: Landings) -> None:
    """Each lane is a sample, and has the sides of its own map."""
    step, room, fractions = lanes(into.fractions), into.room, into.fractions
    for i in range(0, count, step):
        left = count - i
        u, v = deinterleave(load(locations, 2 * i, 2 * left), load(locations, 2 * i + step, 2 * left - step))
        height, width = load(heights, i, left), load(widths, i, left)
        y, x = v * height - 0.5, u * width - 0.5
        live = (y > -1) & (y < height) & (x > -1) & (x < width) & (height > 0)
        y, x, weight = where(live, y, -2.0), where(live, x, -1.0), where(live, load(weights, i, left), 0.0)
        down, across, one = y - floor(y), x - floor(x), splat(fractions, 1.0)
        upper, lower = (one - down) * weight, down * weight
        store(into.corners, i, floor(y))
        store(into.corners, room + i, floor(x))
        store(fractions, i, upper * (one - across))
        store(fractions, room + i, upper * across)
        store(fractions, 2 * room + i, lower * (one - across))
        store(fractions, 3 * room + i, lower * across)
        store(fractions, 4 * room + i, down)
        store(fractions, 5 * room + i, across)
        store(fractions, 6 * room + i, weight)
        store(fractions, 7 * room + i, where(live, one, 0.0))


@inline
def corners_of(landings: Landings, sample: int, frame: Buffer, map: Map, width: int) -> Corners:
    line = (map.width + 2) * width
    first = frame + ((landings.corners[sample] + 2) * line + (landings.corners[landings.room + sample] + 1) * width)
    return first, first + width, first + line, first + (line + width)


@inline
def weights_of(landings: Landings, sample: int) -> Weights:
    at, room = landings.fractions + sample, landings.room
    return at[0], at[room], at[2 * room], at[3 * room]


@inline
def details_of(landings: Landings, sample: int) -> tuple[Cell, float, bool]:
    """Its fractions, its weight and whether it is live."""
    at, room = landings.fractions + sample, landings.room
    return Cell(0, 0, at[4 * room], at[5 * room]), at[6 * room], at[7 * room] > 0
