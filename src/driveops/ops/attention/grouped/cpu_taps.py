"""Where the taps of one output pixel and group sample the input."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core.constants import Constants, constant_floats
from driveops.core.plan import MOST_LANES, round_up
from driveops.cpu.bilinear import are_live
from driveops.cpu.kernel import inline
from driveops.cpu.vector import Buffer, lanes, load, prefetch, splat
from driveops.ops.attention.cpu_samples import Samples, load_pairs, place_samples
from driveops.ops.attention.grouped.geometry import Geometry, Pitches, tap_positions, with_pitches
from driveops.ops.attention.sizes import Sizes

_PIXELS_AHEAD = 6  # How far the kernels prefetch.


class Taps(NamedTuple):
    offset: Buffer  # (N·Ho·Wo, G, K, 2)
    mask: Buffer  # (N·Ho·Wo, G, K)
    pitches: Pitches
    y: Buffer  # (K,) from the window's centre, and zeros up to a whole vector.
    x: Buffer
    offset_scale: float


class Pixel(NamedTuple):
    """One of the output's."""

    number: int  # Of all N·Ho·Wo.
    y: int
    x: int


def make_taps(sizes: Sizes, input: Tensor, offset: Tensor, mask: Tensor, *window: Any) -> Taps:
    kernel_size, _, _, dilation, offset_scale, remove_center = window
    tables = _position_tables(tuple(kernel_size), tuple(dilation), remove_center, input.dtype)
    return Taps(*with_pitches(sizes, offset, mask), *tables, offset_scale)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=16)
def _position_tables(
    kernel_size: tuple[int, ...], dilation: tuple[int, ...], remove_center: bool, dtype: torch.dtype
) -> tuple[Constants, Constants]:
    positions = tap_positions(kernel_size, dilation, remove_center)
    positions += [(0, 0)] * (round_up(len(positions), MOST_LANES) - len(positions))
    return constant_floats([y for y, _ in positions], dtype), constant_floats([x for _, x in positions], dtype)


@inline
def next_pixel(geometry: Geometry, pixel: Pixel) -> Pixel:
    if pixel.x + 1 < geometry.out_width:
        return Pixel(pixel.number + 1, pixel.y, pixel.x + 1)
    return Pixel(pixel.number + 1, pixel.y + 1, 0)


@inline
def window_centre(geometry: Geometry, pixel: Pixel) -> tuple[int, int]:
    return geometry.first_y + pixel.y * geometry.stride_y, geometry.first_x + pixel.x * geometry.stride_x


@inline
def locate_taps(
    sizes: Sizes,
    geometry: Geometry,
    taps: Taps,
    pixel: Pixel,
    group: int,
    samples: Samples,
    column: int,
    for_gradients: bool,
) -> None:
    """Fills whole vectors of `samples`, from `column` on, with the K samples of one pixel and group."""
    pitches = taps.pitches
    offset = taps.offset + (pixel.number * pitches.offset_pixel + group * pitches.offset_group)
    mask = taps.mask + (pixel.number * pitches.mask_pixel + group * pitches.mask_group)
    prefetch_later_pixel(offset, pitches.offset_pixel, 2 * sizes.points)
    prefetch_later_pixel(mask, pitches.mask_pixel, sizes.points)
    centre_y, centre_x = window_centre(geometry, pixel)
    height = splat(samples.factors, geometry.height)
    width = splat(samples.factors, geometry.width)
    for first in range(0, sizes.points, lanes(samples.factors)):
        remaining = sizes.points - first
        shift_x, shift_y = load_pairs(offset, first, remaining)
        y = (shift_y + load(taps.y, first)) * taps.offset_scale + centre_y
        x = (shift_x + load(taps.x, first)) * taps.offset_scale + centre_x
        weight = load(mask, first, remaining)
        place_samples(samples, column + first, y, x, weight, are_live(y, x, height, width), for_gradients)


@inline
def prefetch_later_pixel(row: Buffer, pixel_pitch: int, count: int) -> None:
    """Both ends of a short row, which seldom begins with a cache line."""
    prefetch(row, _PIXELS_AHEAD * pixel_pitch)
    prefetch(row, _PIXELS_AHEAD * pixel_pitch + count - 1)
