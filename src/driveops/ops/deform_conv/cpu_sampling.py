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
    zeros: Buffer  # (C,): what a corner beyond the edges reads.


def make_sampler(input: Tensor, offset: Tensor, mask: Tensor | None) -> Sampler:
    dtype = compute_dtype(input.dtype)
    factors = _one(dtype) if mask is None else layout.dense(mask, dtype)
    mask_step = 0 if mask is None else 1
    rows = layout.as_rows(input)
    zeros = zero_row(input.shape[1], dtype)
    return Sampler(rows, layout.dense(offset, dtype), factors, mask_step, zeros)  # type: ignore[arg-type]


def _one(dtype: torch.dtype) -> "array[float]":
    return array("d" if dtype is torch.float64 else "f", [1.0])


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
    delta_y = sampler.offset + 2 * plane
    delta_x = sampler.offset + (2 * plane + sizes.pixels)
    source = sampler.rows + (image * sizes.height * sizes.width * sizes.channels + channel)
    whole_map = Region(0, sizes.height, 0, sizes.width)
    top, left = tap_origin(sizes, tap)
    row, column = divmod(first, sizes.out_width)
    for pixel in range(first, first + count):
        y = cast(source, top + row * sizes.stride_y) + delta_y[pixel]
        x = cast(source, left + column * sizes.stride_x) + delta_x[pixel]
        target = into + (pixel - first) * pitch
        if is_live(y, x, sizes.height, sizes.width):
            cell = locate(y, x)
            weights = corner_weights(cell, sampler.mask[(plane + pixel) * sampler.mask_step])
            corners = corner_rows(source, sizes.width, sizes.channels, cell, whole_map, sampler.zeros)
            blend_row(corners, weights, target, width)
        else:
            fill_row(target, 0.0, width)
        column += 1  # Counting spares a division for each pixel.
        if column == sizes.out_width:
            row += 1
            column = 0
