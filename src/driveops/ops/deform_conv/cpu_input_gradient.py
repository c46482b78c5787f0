"""The gradients of the input, the offset and the mask, in one pass.

A core owns a rectangular region of an input image. It goes through the output a band of rows at a time, finds the
samples that have a corner in its region, computes their gradients, and adds those to the corners that it owns. No
atomics are needed, and each pixel receives its terms in the order (band, tap, output pixel) however the image is cut.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory
from driveops.cpu import layout
from driveops.cpu.bilinear import Region, corner_rows, corner_weights, derivatives, locate, spread_gradient
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.matmul import Matrix, scratch_matrix
from driveops.cpu.rows import fill_row, without_lowest_bit
from driveops.cpu.vector import Buffer, flag_bits, lanes, load, lowest_bit, store, sum_lanes
from driveops.ops.deform_conv.cpu_sample_gradients import ImageTap, SampleGradients
from driveops.ops.deform_conv.cpu_sampling import Sampler, tap_origin, tap_plane
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.plan import RegionPlan

_BAND_PIXELS = 768  # Rounded to whole output rows.


class Gradients(NamedTuple):
    """Laid out as the sampler's. A gradient that is not wanted is empty, and its flag is 0."""

    rows: Any  # Tensors at the launch, buffers in the kernel.
    offset: Any
    mask: Any
    wants_input: int
    wants_offset: int
    wants_mask: int


class Search(NamedTuple):
    """A core's scratch for finding the samples of one band and tap that touch its region."""

    pixels: Any  # The output pixels of those that do.
    y: Any  # The positions of all the band's samples, by output pixel.
    x: Any
    undeformed_x: Any  # (kw, Wo): x before the offset is added.


def input_gradients(
    plan: RegionPlan,
    sizes: Geometry,
    sampler: Sampler,
    source: SampleGradients,
    grad_input: Tensor | None,
    grad_offset: Tensor | None,
    grad_mask: Tensor | None,
) -> None:
    """Fills those of the three gradients that are not None."""
    dtype = sampler.rows.dtype  # type: ignore[attr-defined]
    unwanted = memory.empty(0, dtype)
    rows = unwanted if grad_input is None else layout.rows_for(grad_input)
    band_rows = min(sizes.out_height, max(1, _BAND_PIXELS // sizes.out_width))
    positions = Scratch(band_rows * sizes.out_width, dtype)  # Each use becomes a buffer of its own.
    search = Search(
        pixels=Scratch(positions.size, torch.int64),
        y=positions,
        x=positions,
        undeformed_x=Scratch(sizes.kernel_width * sizes.out_width, dtype),
    )
    sample_grads = scratch_matrix(plan.tile, sizes.channels // sizes.offset_groups, dtype)
    spare_row = Scratch(sizes.channels, dtype)
    with (
        layout.filling(unwanted if grad_offset is None else grad_offset, dtype) as offset,
        layout.filling(unwanted if grad_mask is None else grad_mask, dtype) as mask,
    ):
        gradients = Gradients(
            rows,
            offset.zero_(),
            mask.zero_(),
            wants_input=grad_input is not None,
            wants_offset=grad_offset is not None,
            wants_mask=grad_mask is not None,
        )
        _differentiate_regions(
            plan, sizes, (plan.rows, plan.columns), band_rows, sampler, source.compute, source.operands, gradients,
            search, sample_grads, spare_row,
        )  # fmt: skip
    if grad_input is not None:
        layout.write_rows(rows, grad_input)


@kernel
def _differentiate_regions(
    share: Share,
    sizes: Geometry,
    grid: tuple[int, int],
    band_rows: int,
    sampler: Sampler,
    compute_sample_grads: Callable[..., None],
    operands: Any,
    gradients: Gradients,
    search: Search,
    sample_grads: Matrix,
    spare_row: Buffer,
) -> None:
    """For each region, band and tap: finds the samples, computes their gradients a tile at a time, and scatters them.

    An image is a `grid` of (rows, columns) regions. `spare_row`, (C,), takes the terms of corners outside the region.
    """
    fill_row(spare_row, 0.0, sizes.channels)
    for tap_column in range(sizes.kernel_width):
        _, left = tap_origin(sizes, tap_column)
        for column in range(sizes.out_width):
            search.undeformed_x[tap_column * sizes.out_width + column] = left + column * sizes.stride_x

    for unit in range(share.start, share.stop):
        image, region = _region_of(sizes, grid, unit)
        if gradients.wants_input:
            _clear_region(sizes, gradients.rows, image, region)
        for first_row in range(0, sizes.out_height, band_rows):
            stop_row = min(first_row + band_rows, sizes.out_height)
            for offset_group in range(sizes.offset_groups):
                for tap in range(sizes.taps):
                    image_tap = ImageTap(image, offset_group, tap)
                    found = _find_samples(sizes, sampler, image_tap, first_row, stop_row, region, search)
                    for first in range(0, found, share.tile):
                        pixels = search.pixels + first
                        count = min(share.tile, found - first)
                        compute_sample_grads(sizes, operands, image_tap, pixels, count, sample_grads)
                        _scatter(
                            sizes, sampler, image_tap, region, search, first_row, pixels, count, sample_grads,
                            gradients, spare_row,
                        )  # fmt: skip


@inline
def _region_of(sizes: Geometry, grid: tuple[int, int], unit: int) -> tuple[int, Region]:
    """The image and the region that a unit of the plan stands for."""
    rows, columns = grid
    image, in_image = divmod(unit, rows * columns)
    row, column = divmod(in_image, columns)
    return image, Region(
        top=sizes.height * row // rows,
        bottom=sizes.height * (row + 1) // rows,
        left=sizes.width * column // columns,
        right=sizes.width * (column + 1) // columns,
    )


@inline
def _clear_region(sizes: Geometry, grad_rows: Buffer, image: int, region: Region) -> None:
    for y in range(region.top, region.bottom):
        owned = grad_rows + ((image * sizes.height + y) * sizes.width + region.left) * sizes.channels
        fill_row(owned, 0.0, (region.right - region.left) * sizes.channels)


@helper
def _find_samples(
    sizes: Geometry,
    sampler: Sampler,
    image_tap: ImageTap,
    first_row: int,
    stop_row: int,
    region: Region,
    search: Search,
) -> int:
    """Lists in `search` the band's live samples that have a corner in the region, and returns how many there are."""
    image, offset_group, tap = image_tap
    delta_y = sampler.offset + 2 * tap_plane(sizes, image, offset_group, tap)
    delta_x = delta_y + sizes.pixels
    undeformed_x = search.undeformed_x + (tap % sizes.kernel_width) * sizes.out_width
    top, _ = tap_origin(sizes, tap)
    band_start = first_row * sizes.out_width
    found = 0
    for row in range(first_row, stop_row):
        for column in range(0, sizes.out_width, lanes(delta_y)):
            pixel = row * sizes.out_width + column
            count = sizes.out_width - column
            # Lanes past the end of the row are NaN, which fails every comparison below.
            y = load(delta_y, pixel, count, math.nan) + (top + row * sizes.stride_y)
            x = load(delta_x, pixel, count) + load(undeformed_x, column, count)
            store(search.y, pixel - band_start, y, count)
            store(search.x, pixel - band_start, x, count)
            touches = (y >= region.top - 1) & (y < region.bottom) & (x >= region.left - 1) & (x < region.right)
            live_lanes = flag_bits(touches & (y > -1) & (x > -1))
            while live_lanes:
                search.pixels[found] = pixel + lowest_bit(live_lanes)
                found += 1
                live_lanes = without_lowest_bit(live_lanes)
    return found


@helper
def _scatter(
    sizes: Geometry,
    sampler: Sampler,
    image_tap: ImageTap,
    region: Region,
    search: Search,
    first_row: int,
    pixels: Buffer,
    count: int,
    sample_grads: Matrix,
    gradients: Gradients,
    spare_row: Buffer,
) -> None:
    """Passes the (count, C/Gd) `sample_grads` on to the samples' corners in the region, their offsets and masks."""
    image, offset_group, tap = image_tap
    plane = tap_plane(sizes, image, offset_group, tap)
    width = sizes.channels // sizes.offset_groups
    map_start = image * sizes.height * sizes.width * sizes.channels + offset_group * width
    whole_map = Region(0, sizes.height, 0, sizes.width)
    band_start = first_row * sizes.out_width
    wants_derivatives = gradients.wants_offset | gradients.wants_mask
    for sample in range(count):
        pixel = pixels[sample]
        grad = sample_grads.data + sample * sample_grads.pitch
        cell = locate(search.y[pixel - band_start], search.x[pixel - band_start])
        factor = sampler.mask[(plane + pixel) * sampler.mask_step]
        if gradients.wants_input:
            owned = corner_rows(gradients.rows + map_start, sizes.width, sizes.channels, cell, region, spare_row)
            spread_gradient(owned, corner_weights(cell, factor), grad, width)
        # Of the regions that a sample touches, the one with its first corner on the map gives the other gradients.
        if wants_derivatives and _contains(region, max(cell.top, 0), max(cell.left, 0)):
            corners = corner_rows(sampler.rows + map_start, sizes.width, sizes.channels, cell, whole_map, sampler.zeros)
            by_factor, by_y, by_x = derivatives(corners, cell, grad, 0, width)
            if gradients.wants_offset:
                gradients.offset[2 * plane + pixel] = sum_lanes(by_y) * factor
                gradients.offset[2 * plane + sizes.pixels + pixel] = sum_lanes(by_x) * factor
            if gradients.wants_mask:
                gradients.mask[plane + pixel] = by_factor


@inline
def _contains(region: Region, y: int, x: int) -> bool:
    return region.top <= y < region.bottom and region.left <= x < region.right
