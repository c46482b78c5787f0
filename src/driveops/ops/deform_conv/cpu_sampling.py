"""Sampling the taps of a run of output pixels, for the forward passes and the weight gradient."""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.constants import Constants, constant_floats
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.bilinear import Cell, Region, Weights, are_live, blend_row, corner_rows, zero_row
from driveops.cpu.kernel import Scratch, helper, inline
from driveops.cpu.matmul import Matrix
from driveops.cpu.vector import Buffer, floor, lane_numbers, lanes, load, splat, store, truncate, where
from driveops.ops.deform_conv.geometry import Geometry

_LOCATED_AT_A_TIME = 64  # Whole vectors.
_EXACT_IN_F32 = 1 << 24
_DEAD = -2.0  # Where a dead sample is sent: none of that cell's corners is on the map.

# Where the rows of `Sampler.located` start.
_LOCATED_SIZE = 6 * _LOCATED_AT_A_TIME
_TOP, _LEFT, _TOP_LEFT, _TOP_RIGHT, _BOTTOM_LEFT, _BOTTOM_RIGHT = range(0, _LOCATED_SIZE, _LOCATED_AT_A_TIME)


class Sampler(NamedTuple):
    """What samples are made from, all contiguous and in the compute dtype. Tensors here, buffers in a kernel."""

    rows: Buffer  # (N, H, W, C)
    offset: Buffer  # (N, Gd·K, 2, Ho·Wo)
    mask: Buffer  # (N, Gd·K, Ho·Wo), or a single 1
    mask_step: int  # 0 for the single 1
    zeros: Buffer  # (C,): what a corner beyond the edges reads.
    located: Buffer  # Scratch, with a column for each of some samples: its cell, and its corners' weights.


def make_sampler(input: Tensor, offset: Tensor, mask: Tensor | None) -> Sampler:
    dtype = compute_dtype(input.dtype)
    factors = _one(dtype) if mask is None else layout.dense(mask, dtype)
    mask_step = 0 if mask is None else 1
    rows = layout.as_rows(input)
    zeros = zero_row(input.shape[1], dtype)
    located = Scratch(_LOCATED_SIZE, dtype)
    return Sampler(rows, layout.dense(offset, dtype), factors, mask_step, zeros, located)  # type: ignore[arg-type]


def _one(dtype: torch.dtype) -> Constants:
    return constant_floats([1.0], dtype)


@inline
def tap_plane(sizes: Geometry, image: int, offset_group: int, tap: int) -> int:
    """Where a tap's plane starts in the mask. Its Δy plane starts at twice that in the offset, and Δx follows."""
    return ((image * sizes.offset_groups + offset_group) * sizes.taps + tap) * sizes.pixels


@inline
def tap_origin(sizes: Geometry, tap: int) -> tuple[int, int]:
    """Where an undeformed tap of output pixel (0, 0) lies."""
    row, column = divmod(tap, sizes.kernel_width)
    return row * sizes.dilation_y - sizes.pad_top, column * sizes.dilation_x - sizes.pad_left


@inline
def group_span(sizes: Geometry, group: int) -> tuple[int, int]:
    """The first input channel of a group, and how many it has."""
    return group * (sizes.channels // sizes.groups), sizes.channels // sizes.groups


@helper
def sample_columns(
    sizes: Geometry,
    sampler: Sampler,
    first: int,
    count: int,
    span: tuple[int, int],
    start: int,
    stop: int,
    into: Matrix,
) -> None:
    """Writes columns `start` to `stop` of a column matrix, for `count` of the N·Ho·Wo pixels from `first`.

    `span` says which group's matrix it is, as `group_span` does.
    """
    first_channel, group_channels = span
    shared_channels = sizes.channels // sizes.offset_groups
    column = start
    while column < stop:
        tap, in_group = divmod(column, group_channels)
        channel = first_channel + in_group
        # As many channels as are sampled at one position: up to the end of the group or of the offset group.
        width = min(stop - column, group_channels - in_group, shared_channels - channel % shared_channels)
        done = 0
        while done < count:
            image, pixel = divmod(first + done, sizes.pixels)
            in_image = min(count - done, sizes.pixels - pixel)
            target = into.data + (done * into.pitch + column - start)
            sample_tap(sizes, sampler, image, pixel, in_image, tap, channel, width, target, into.pitch)
            done += in_image
        column += width


@helper
def sample_tap(
    sizes: Geometry,
    sampler: Sampler,
    image: int,
    first: int,
    count: int,
    tap: int,
    channel: int,
    width: int,
    into: Buffer,
    pitch: int,
) -> None:
    """Writes (count, width) samples: one tap of consecutive pixels of one image, for channels of one offset group."""
    offset_group = channel // (sizes.channels // sizes.offset_groups)
    plane = tap_plane(sizes, image, offset_group, tap)
    source = sampler.rows + (image * sizes.height * sizes.width * sizes.channels + channel)
    whole_map = Region(0, sizes.height, 0, sizes.width)
    line = sizes.width * sizes.channels
    top, left = tap_origin(sizes, tap)
    pixel = first
    while pixel < first + count:
        row, column = divmod(pixel, sizes.out_width)
        origin_y = top + row * sizes.stride_y
        origin_x = left + column * sizes.stride_x
        run = min(first + count - pixel, sizes.out_width - column, _LOCATED_AT_A_TIME)
        if abs(origin_x) + run * sizes.stride_x > _EXACT_IN_F32:  # Steps along the row would be rounded.
            run = 1
        _locate_run(sizes, sampler, plane, pixel, run, origin_y, origin_x)
        for sample in range(run):
            cell, weights = _located(sampler.located + sample)
            target = into + (pixel - first + sample) * pitch
            if 0 <= cell.top < sizes.height - 1 and 0 <= cell.left < sizes.width - 1:
                upper = source + (cell.top * line + cell.left * sizes.channels)
                corners = (upper, upper + sizes.channels, upper + line, upper + (line + sizes.channels))
            else:
                corners = corner_rows(source, sizes.width, sizes.channels, cell, whole_map, sampler.zeros)
            blend_row(corners, weights, target, width)
        pixel += run


@inline
def _locate_run(
    sizes: Geometry, sampler: Sampler, plane: int, pixel: int, run: int, origin_y: int, origin_x: int
) -> None:
    """Fills `sampler.located` for `run` pixels of one output row. The first one's tap is undeformed at the origin."""
    located = sampler.located
    delta_y = sampler.offset + (2 * plane + pixel)
    delta_x = delta_y + sizes.pixels
    one = splat(located, 1.0)
    for first in range(0, run, lanes(located)):
        remaining = run - first
        undeformed_x = lane_numbers(located) * sizes.stride_x + (origin_x + first * sizes.stride_x)
        y = load(delta_y, first, remaining) + origin_y
        x = load(delta_x, first, remaining) + undeformed_x
        factor = load(sampler.mask, plane + pixel + first, remaining) if sampler.mask_step else one
        live = are_live(y, x, splat(located, sizes.height), splat(located, sizes.width))
        y = where(live, y, _DEAD)
        x = where(live, x, _DEAD)
        factor = where(live, factor, 0.0)
        down = y - floor(y)
        across = x - floor(x)
        upper = (one - down) * factor
        lower = down * factor
        store(located, _TOP + first, floor(y))
        store(located, _LEFT + first, floor(x))
        store(located, _TOP_LEFT + first, upper * (one - across))
        store(located, _TOP_RIGHT + first, upper * across)
        store(located, _BOTTOM_LEFT + first, lower * (one - across))
        store(located, _BOTTOM_RIGHT + first, lower * across)


@inline
def _located(column: Buffer) -> tuple[Cell, Weights]:
    """One column of `Sampler.located`. The weights hold the cell's fractions."""
    cell = Cell(truncate(column[_TOP]), truncate(column[_LEFT]), down=0.0, across=0.0)
    return cell, (column[_TOP_LEFT], column[_TOP_RIGHT], column[_BOTTOM_LEFT], column[_BOTTOM_RIGHT])
