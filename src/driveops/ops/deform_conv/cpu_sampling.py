"""Sampling the taps of a run of output pixels, for the forward passes and the weight gradient."""

from array import array
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.bilinear import Region, blend_row, corner_rows, corner_weights, is_live, locate, zero_row
from driveops.cpu.kernel import helper, inline
from driveops.cpu.matmul import Matrix
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, cast
from driveops.ops.deform_conv.geometry import Geometry


class Sampler(NamedTuple):
    """What samples are made from, all contiguous and in the compute dtype. Tensors here, buffers in a kernel."""

    rows: Buffer  # (N, H, W, C)
    offset: Buffer  # (N, Gd·K, 2, Ho·Wo)
    mask: Buffer  # (N, Gd·K, Ho·Wo), or a single 1
    mask_step: int  # 0 for the single 1
    zeros: Buffer  # (C,)


def make_sampler(input: Tensor, offset: Tensor, mask: Tensor | None) -> Sampler:
    dtype = compute_dtype(input.dtype)
    factors = _one(dtype) if mask is None else layout.dense(mask, dtype)
    rows, zeros = layout.as_rows(input), zero_row(input.shape[1], dtype)
    return Sampler(rows, layout.dense(offset, dtype), factors, int(mask is not None), zeros)  # type: ignore[arg-type]


def _one(dtype: torch.dtype) -> "array[float]":
    return array("d" if dtype is torch.float64 else "f", [1.0])


@inline
def tap_plane(g: Geometry, image: int, offset_group: int, tap: int) -> int:
    """Where a tap's plane starts in the mask. Its Δy plane starts at twice that in the offset, and Δx follows."""
    return ((image * g.offset_groups + offset_group) * g.taps + tap) * g.pixels


@inline
def tap_origin(g: Geometry, tap: int) -> tuple[int, int]:
    """Where an undeformed tap of output pixel (0, 0) lies."""
    row, column = divmod(tap, g.kernel_width)
    return row * g.dilation_y - g.pad_top, column * g.dilation_x - g.pad_left


@inline
def group_span(g: Geometry, group: int) -> tuple[int, int]:
    """The first input channel of a group, and how many it has."""
    return group * (g.channels // g.groups), g.channels // g.groups


@helper
def sample_columns(
    g: Geometry, sampler: Sampler, first: int, count: int, span: tuple[int, int], start: int, stop: int, into: Matrix
) -> None:
    """Columns `start` to `stop` of a group's (pixels, K·C/groups) sample matrix, for `count` of the N·Ho·Wo pixels."""
    (first_channel, group_channels), shared_channels = span, g.channels // g.offset_groups
    column = start
    while column < stop:
        tap, within = divmod(column, group_channels)
        channel = first_channel + within
        # As many channels as are sampled at one place.
        width = min(stop - column, group_channels - within, shared_channels - channel % shared_channels)
        done = 0
        while done < count:
            image, pixel = divmod(first + done, g.pixels)
            in_image, target = min(count - done, g.pixels - pixel), into.data + (done * into.pitch + column - start)
            sample_tap(g, sampler, image, pixel, in_image, tap, channel, width, target, into.pitch)
            done += in_image
        column += width


@helper
def sample_tap(
    g: Geometry,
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
    plane = tap_plane(g, image, channel // (g.channels // g.offset_groups), tap)
    delta_y, delta_x = sampler.offset + 2 * plane, sampler.offset + (2 * plane + g.pixels)
    source = sampler.rows + (image * g.height * g.width * g.channels + channel)
    whole_map = Region(0, g.height, 0, g.width)
    top, left = tap_origin(g, tap)
    row, column = divmod(first, g.out_width)
    for pixel in range(first, first + count):
        y = cast(source, top + row * g.stride_y) + delta_y[pixel]
        x = cast(source, left + column * g.stride_x) + delta_x[pixel]
        target = into + (pixel - first) * pitch
        if is_live(y, x, g.height, g.width):
            cell = locate(y, x)
            weights = corner_weights(cell, sampler.mask[(plane + pixel) * sampler.mask_step])
            blend_row(corner_rows(source, g.width, g.channels, cell, whole_map, sampler.zeros), weights, target, width)
        else:
            fill_row(target, 0.0, width)
        row, column = (row + 1, 0) if column + 1 == g.out_width else (row, column + 1)
