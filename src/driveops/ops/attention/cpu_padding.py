"""Dense copies of one head's maps, padded with zeros.

A head is a thin slice of each row of the value, which wastes most of the caches and of the TLB. In a padded copy it is
dense, its channels are whole vectors, and no corner of a sample is off the map. A copy is (H + 3, W + 2, depth), where
the depth is the head's channels rounded up to whole vectors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from driveops.core import checks
from driveops.core.constants import Constants
from driveops.core.plan import round_up
from driveops.cpu import target
from driveops.cpu.bilinear import Corners
from driveops.cpu.kernel import helper, inline
from driveops.cpu.rows import add_row, copy_row, prefetch_row
from driveops.cpu.vector import Buffer, clear, lanes, load, prefetch, store
from driveops.ops._shared.feature_maps.cpu import Map
from driveops.ops._shared.feature_maps.tables import heights_and_widths

# The zeros around a map. One pixel all round serves the samples at its edge. With a second row above, the copy's first
# cell has only zeros for corners, and dead samples are sent there.
ROWS_ABOVE = 2
_ROWS_BELOW = 1
SIDE_COLUMNS = 1

_PIXELS_AHEAD = 16  # How far copying prefetches.


class Layout(NamedTuple):
    """Distances in one padded copy, for a kernel that has only one map.

    Worked out in the kernel, they would tempt the compiler to find each corner by multiplications of its own.
    """

    line: int
    depth: int
    top_left: int  # From the copy's start to the corners of the map's cell (0, 0).
    top_right: int
    bottom_left: int
    bottom_right: int


class Place(NamedTuple):
    """Where one level's copy lies among several. Kernels read it from a table, for the reason that `Layout` gives."""

    start: int
    origin: int  # The map's pixel (0, 0).
    line: int


PLACE_FIELDS = len(Place._fields)


def padded_layout(map: Map, depth: int) -> Layout:
    line = _line_pitch(map.width, depth)
    first = _pixel_offset(map, depth, 0, 0)
    return Layout(line, depth, first, first + depth, first + line, first + line + depth)


def padded_depth(channels: int, dtype: torch.dtype) -> int:
    return round_up(channels, target.current().lanes(dtype))


def padded_sizes(table: Sequence[int], depth: int) -> list[int]:
    """The elements of each level's copy."""
    heights, widths = heights_and_widths(table)
    elements = [padded_size(height, width, depth) for height, width in zip(heights, widths, strict=True)]
    checks.fits_memory("one head of value", torch.float32.itemsize * sum(elements))
    return elements


def place_copies(table: Sequence[int], depth: int) -> Constants:
    """(L + 1, PLACE_FIELDS) for copies that follow one another. The last row only says where they stop."""
    _, widths = heights_and_widths(table)
    places: list[int] = []
    start = 0
    for width, size in zip(widths, padded_sizes(table, depth), strict=True):
        line = _line_pitch(width, depth)
        places.extend((start, start + ROWS_ABOVE * line + SIDE_COLUMNS * depth, line))
        start += size
    places.extend((start, 0, 0))
    return Constants("q", places)


@inline
def read_place(places: Buffer, level: int) -> Place:
    row = places + PLACE_FIELDS * level
    return Place(start=row[0], origin=row[1], line=row[2])


@inline
def padded_size(height: int, width: int, depth: int) -> int:
    return (ROWS_ABOVE + height + _ROWS_BELOW) * _line_pitch(width, depth)


@inline
def corners_in_layout(padded: Buffer, layout: Layout, top: int, left: int) -> Corners:
    """The four pixels of the cell whose top-left corner is the map's (top, left)."""
    cell = padded + (top * layout.line + left * layout.depth)
    return cell + layout.top_left, cell + layout.top_right, cell + layout.bottom_left, cell + layout.bottom_right


@helper
def copy_padded(head: Buffer, pitch: int, channels: int, map: Map, depth: int, padded: Buffer) -> None:
    """Fills a padded copy, zeros included. `head` points at the head's channels in row 0 of the (S, pitch) value."""
    line = _line_pitch(map.width, depth)
    clear(padded, _pixel_offset(map, depth, 0, 0))
    for y in range(map.height):
        into = padded + _pixel_offset(map, depth, y, 0)
        for x in range(map.width):
            row = head + (map.first_row + y * map.width + x) * pitch
            for channel in range(0, depth, lanes(padded)):
                prefetch(row, _PIXELS_AHEAD * pitch + channel)
                store(into, x * depth + channel, load(row, channel, channels - channel))
        clear(into + map.width * depth, 2 * SIDE_COLUMNS * depth)  # This line's right side, and the next one's left.
    clear(padded + (ROWS_ABOVE + map.height) * line, _ROWS_BELOW * line)


@helper
def unpad(padded: Buffer, map: Map, depth: int, head: Buffer, pitch: int, channels: int, adds: bool) -> None:
    """The reverse of `copy_padded`, for gradients: writes or adds what is within the padding to the head's channels."""
    for y in range(map.height):
        for x in range(map.width):
            pixel = padded + _pixel_offset(map, depth, y, x)
            row = head + (map.first_row + y * map.width + x) * pitch
            prefetch_row(row + _PIXELS_AHEAD * pitch, channels)
            if adds:
                add_row(pixel, row, channels)
            else:
                copy_row(pixel, row, channels)


@inline
def _line_pitch(width: int, depth: int) -> int:
    return (width + 2 * SIDE_COLUMNS) * depth


@inline
def _pixel_offset(map: Map, depth: int, y: int, x: int) -> int:
    return (y + ROWS_ABOVE) * _line_pitch(map.width, depth) + (x + SIDE_COLUMNS) * depth
