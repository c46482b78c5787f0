"""A slab: a few channels of one image, as a core's own (H + 3, W + 2, SLAB_CHANNELS) channels-last copy.

It stays in the cache while all the image's boxes visit it, and no copy of the whole map is ever made. A border of
zeros, one pixel wide, spares the samples their edge cases. It has a second row at the bottom, where dead samples go.
"""

from typing import NamedTuple

from driveops.cpu.kernel import helper, inline
from driveops.cpu.layout import transpose
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer, cast, prefetch, truncate
from driveops.ops.roi.rotated.lattice import Lattice
from driveops.ops.roi.rotated.plan import SLAB_CHANNELS

RUN = 64  # A row of the map is copied in runs of so many pixels, and only those that some box reaches.
_PIXELS_AHEAD = 16  # Channels-last pixels lie too far apart for the processor to fetch them ahead by itself.


class Images(NamedTuple):
    """The shape of a dense (…, C, H, W) tensor."""

    channels: int
    height: int
    width: int
    is_channels_last: int


def slab_size(height: int, width: int) -> int:
    return (height + 3) * (width + 2) * SLAB_CHANNELS


@inline
def slab_offset(y: int, x: int, width: int) -> int:
    return ((y + 1) * (width + 2) + x + 1) * SLAB_CHANNELS


@helper
def read_pixels(source: Buffer, shape: Images, image: int, channel: int, first: int, count: int, into: Buffer) -> None:
    """Copies `count` pixels of an image, from pixel `first` and that channel on, to (count, SLAB_CHANNELS)."""
    area = shape.height * shape.width
    channels = min(SLAB_CHANNELS, shape.channels - channel)
    if shape.is_channels_last:
        rows = source + ((image * area + first) * shape.channels + channel)
        for pixel in range(count):
            prefetch(rows, (pixel + _PIXELS_AHEAD) * shape.channels)
            copy_row(rows + pixel * shape.channels, into + pixel * SLAB_CHANNELS, channels)
    else:
        planes = source + ((image * shape.channels + channel) * area + first)
        transpose(planes, area, into, SLAB_CHANNELS, rows=channels, columns=count)


@helper
def write_pixels(
    target: Buffer, shape: Images, image: int, channel: int, first: int, count: int, values: Buffer
) -> None:
    """The reverse of `read_pixels`."""
    area = shape.height * shape.width
    channels = min(SLAB_CHANNELS, shape.channels - channel)
    if shape.is_channels_last:
        rows = target + ((image * area + first) * shape.channels + channel)
        for pixel in range(count):
            prefetch(rows, (pixel + _PIXELS_AHEAD) * shape.channels)
            copy_row(values + pixel * SLAB_CHANNELS, rows + pixel * shape.channels, channels)
    else:
        planes = target + ((image * shape.channels + channel) * area + first)
        transpose(values, SLAB_CHANNELS, planes, area, rows=count, columns=channels)


@inline
def mark_runs(box: Lattice, shape: Images, is_reached: Buffer) -> None:
    """Flags the runs, of (H, ⌈W / RUN⌉), that hold a corner of any of the box's samples."""
    runs = (shape.width + RUN - 1) // RUN
    top, bottom = _span(box.y, abs(box.half_x * box.sin) + abs(box.half_y * box.cos), shape.height)
    left, right = _span(box.x, abs(box.half_x * box.cos) + abs(box.half_y * box.sin), shape.width)
    for y in range(top, bottom):
        for run in range(left // RUN, (right + RUN - 1) // RUN):
            is_reached[y * runs + run] = 1


@inline
def _span(centre: float, reach: float, size: int) -> tuple[int, int]:
    """The first pixel and the one after the last. Rounding keeps order, so no sample's position passes the reach."""
    zero = cast(centre, 0)
    limit = cast(centre, size)
    low = truncate(min(max(centre - reach, zero), limit))
    high = truncate(min(max(centre + reach, zero), limit))
    return max(0, min(low, size - 1)), min(high + 2, size)


@inline
def read_runs(features: Buffer, shape: Images, image: int, channel: int, is_reached: Buffer, slab: Buffer) -> None:
    """Fills the runs that are flagged. The others keep whatever they held."""
    runs = (shape.width + RUN - 1) // RUN
    for y in range(shape.height):
        for run in range(runs):
            if is_reached[y * runs + run]:
                x = run * RUN
                into = slab + slab_offset(y, x, shape.width)
                read_pixels(features, shape, image, channel, y * shape.width + x, min(RUN, shape.width - x), into)
