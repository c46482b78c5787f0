"""The gradients of the input, the offset and the mask, in one pass.

A core owns a region of the input. It looks through the taps of the image for those that land there, works out their
samples' gradients, and adds them to the corners that it owns. No atomics are needed, and each pixel receives its terms
in the order (band of output rows, tap, output pixel) however the image is cut.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory
from driveops.cpu import layout, matmul
from driveops.cpu.bilinear import Region, corner_rows, corner_weights, derivatives, locate, spread_gradient
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.matmul import OVERWRITE, Left, Matrix, multiply, scratch_matrix
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, flag_bits, lanes, load, lowest_bit, panel_width, store, sum_lanes
from driveops.ops.deform_conv.cpu_sampling import Sampler, tap_origin, tap_plane
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.plan import RegionPlan

_BAND = 768  # Output pixels whose taps are looked through together; rounded to whole rows.


class Gradients(NamedTuple):
    """Laid out as the sampler's. A gradient that is not wanted is empty, and its flag is 0."""

    rows: Buffer
    offset: Buffer
    mask: Buffer
    wants_input: int
    wants_offset: int
    wants_mask: int


class Found(NamedTuple):
    """The samples of one band and tap that touch a region."""

    pixels: Buffer  # Their output pixels.
    y: Buffer  # Positions of the whole band, by output pixel.
    x: Buffer
    undeformed_x: Buffer  # (kw, Wo)


class Product(NamedTuple):
    """A convolution's sample gradients are rows of the incoming gradient times the weights."""

    grad: Buffer  # (N·Ho·Wo, Cout)
    panels: Buffer  # For each segment and tap, a (Cout/groups, segment) matrix.
    segment: int
    gathered: Matrix


def through_weights(plan: RegionPlan, g: Geometry, grad_rows: Tensor, weight: Tensor) -> tuple[Any, ...]:
    """The `source` of `input_gradients` for a convolution."""
    group_channels, outputs = g.channels // g.groups, g.out_channels // g.groups
    segment = g.segment
    weight = weight.reshape(g.groups, outputs, group_channels // segment, segment, g.taps).permute(0, 2, 4, 1, 3)
    gathered = scratch_matrix(plan.tile, outputs, grad_rows.dtype)
    return _multiply_by_weights, Product(grad_rows, matmul.pack_panels(weight), segment, gathered)  # type: ignore[arg-type]


def from_unfolded(grad_rows: Tensor) -> tuple[Any, ...]:
    """The `source` of `input_gradients` for `deform_unfold`."""
    return _pick_unfolded, grad_rows


def input_gradients(
    plan: RegionPlan,
    g: Geometry,
    sampler: Sampler,
    source: tuple[Any, ...],
    grad_input: Tensor | None,
    grad_offset: Tensor | None,
    grad_mask: Tensor | None,
) -> None:
    dtype = sampler.rows.dtype  # type: ignore[attr-defined]
    unwanted = memory.empty(0, dtype)
    rows = unwanted if grad_input is None else layout.rows_for(grad_input)
    band = min(g.out_height, max(1, _BAND // g.out_width))
    positions = Scratch(band * g.out_width, dtype)
    undeformed_x = Scratch(g.kernel_width * g.out_width, dtype)
    found = Found(Scratch(positions.size, torch.int64), positions, positions, undeformed_x)  # type: ignore[arg-type]
    sample_grads, dump = scratch_matrix(plan.tile, g.channels // g.offset_groups, dtype), Scratch(g.channels, dtype)
    with (
        layout.filling(unwanted if grad_offset is None else grad_offset, dtype) as offset,
        layout.filling(unwanted if grad_mask is None else grad_mask, dtype) as mask,
    ):
        wanted = [int(each is not None) for each in (grad_input, grad_offset, grad_mask)]
        gradients = Gradients(rows, offset.zero_(), mask.zero_(), *wanted)  # type: ignore[arg-type]
        _route(plan, g, (plan.rows, plan.columns), band, sampler, *source, gradients, found, sample_grads, dump)
    if grad_input is not None:
        layout.write_rows(rows, grad_input)


@kernel
def _route(
    share: Share,
    g: Geometry,
    regions: tuple[int, int],
    band: int,
    sampler: Sampler,
    produce: Callable[..., None],
    source: Any,
    gradients: Gradients,
    found: Found,
    sample_grads: Matrix,
    dump: Buffer,
) -> None:
    fill_row(dump, 0.0, g.channels)
    for j in range(g.kernel_width):
        for column in range(g.out_width):
            found.undeformed_x[j * g.out_width + column] = tap_origin(g, j)[1] + column * g.stride_x

    for unit in range(share.start, share.stop):
        image, within = divmod(unit, regions[0] * regions[1])
        i, j = divmod(within, regions[1])
        region = Region(
            g.height * i // regions[0], g.height * (i + 1) // regions[0],
            g.width * j // regions[1], g.width * (j + 1) // regions[1],
        )  # fmt: skip
        for y in range(region.top, region.bottom if gradients.wants_input else 0):
            owned = gradients.rows + ((image * g.height + y) * g.width + region.left) * g.channels
            fill_row(owned, 0.0, (region.right - region.left) * g.channels)
        for first_row in range(0, g.out_height, band):
            rows = (first_row, min(first_row + band, g.out_height))
            for offset_group in range(g.offset_groups):
                for tap in range(g.taps):
                    where = (image, offset_group, tap)
                    total = _find(g, sampler, where, rows, region, found)
                    for first in range(0, total, share.tile):
                        pixels, count = found.pixels + first, min(share.tile, total - first)
                        produce(g, source, where, pixels, count, sample_grads)
                        _scatter(
                            g, sampler, where, region, found, first_row, pixels, count, sample_grads, gradients, dump
                        )


@helper
def _find(
    g: Geometry, sampler: Sampler, where: tuple[int, int, int], rows: tuple[int, int], region: Region, found: Found
) -> int:
    """Lists the live samples that have a corner in the region, and returns how many there are."""
    image, offset_group, tap = where
    delta_y = sampler.offset + 2 * tap_plane(g, image, offset_group, tap)
    delta_x, undeformed_x = delta_y + g.pixels, found.undeformed_x + tap % g.kernel_width * g.out_width
    top, total = tap_origin(g, tap)[0], 0
    for row in range(rows[0], rows[1]):
        for column in range(0, g.out_width, lanes(delta_y)):
            pixel, count = row * g.out_width + column, g.out_width - column
            y = load(delta_y, pixel, count, math.nan) + (top + row * g.stride_y)
            x = load(delta_x, pixel, count) + load(undeformed_x, column, count)
            store(found.y, pixel - rows[0] * g.out_width, y, count)
            store(found.x, pixel - rows[0] * g.out_width, x, count)
            touches = (y >= region.top - 1) & (y < region.bottom) & (x >= region.left - 1) & (x < region.right)
            bits = flag_bits(touches & (y > -1) & (x > -1))
            while bits:
                found.pixels[total] = pixel + lowest_bit(bits)
                total += 1
                bits &= bits - 1
    return total


@helper
def _scatter(
    g: Geometry,
    sampler: Sampler,
    where: tuple[int, int, int],
    region: Region,
    found: Found,
    first_row: int,
    pixels: Buffer,
    count: int,
    sample_grads: Matrix,
    gradients: Gradients,
    dump: Buffer,
) -> None:
    image, offset_group, tap = where
    plane, width = tap_plane(g, image, offset_group, tap), g.channels // g.offset_groups
    map_start = image * g.height * g.width * g.channels + offset_group * width
    whole_map = Region(0, g.height, 0, g.width)
    for sample in range(count):
        pixel, grad = pixels[sample], sample_grads.data + sample * sample_grads.pitch
        cell = locate(found.y[pixel - first_row * g.out_width], found.x[pixel - first_row * g.out_width])
        factor = sampler.mask[(plane + pixel) * sampler.mask_step]
        if gradients.wants_input:
            owned = corner_rows(gradients.rows + map_start, g.width, g.channels, cell, region, dump)
            spread_gradient(owned, corner_weights(cell, factor), grad, width)
        # Of the regions that a sample touches, the one with its first corner on the map gives the other gradients.
        if gradients.wants_offset | gradients.wants_mask and _holds(region, max(cell.top, 0), max(cell.left, 0)):
            corners = corner_rows(sampler.rows + map_start, g.width, g.channels, cell, whole_map, sampler.zeros)
            by_factor, by_y, by_x = derivatives(corners, cell, grad, 0, width)
            if gradients.wants_offset:
                gradients.offset[2 * plane + pixel] = sum_lanes(by_y) * factor
                gradients.offset[2 * plane + g.pixels + pixel] = sum_lanes(by_x) * factor
            if gradients.wants_mask:
                gradients.mask[plane + pixel] = by_factor


@inline
def _holds(region: Region, y: int, x: int) -> bool:
    return region.top <= y < region.bottom and region.left <= x < region.right


@helper
def _multiply_by_weights(
    g: Geometry, product: Product, where: tuple[int, int, int], pixels: Buffer, count: int, sample_grads: Matrix
) -> None:
    image, offset_group, tap = where
    group_channels, outputs, width = g.channels // g.groups, g.out_channels // g.groups, g.channels // g.offset_groups
    panel_size, gathered = outputs * panel_width(product.panels), product.gathered
    panels_per_matrix = (product.segment + panel_width(product.panels) - 1) // panel_width(product.panels)
    # In rising order, so that each segment overwrites the overhang of the one before.
    for start in range(0, width, product.segment):
        channel = offset_group * width + start
        if start == 0 or channel % group_channels == 0:
            grad = product.grad + (image * g.pixels * g.out_channels + channel // group_channels * outputs)
            for sample in range(count):
                copy_row(grad + pixels[sample] * g.out_channels, gathered.data + sample * gathered.pitch, outputs)
        panels = product.panels + (channel // product.segment * g.taps + tap) * panels_per_matrix * panel_size
        sums, left = Matrix(sample_grads.data + start, sample_grads.pitch), Left(gathered.data, gathered.pitch, 1)
        multiply(left, panels, panel_size, sums, count, outputs, product.segment, OVERWRITE)


@helper
def _pick_unfolded(
    g: Geometry, grad: Buffer, where: tuple[int, int, int], pixels: Buffer, count: int, sample_grads: Matrix
) -> None:
    """`grad` is (N, Ho, kh, Wo, kw, C)."""
    image, offset_group, tap = where
    i, j = divmod(tap, g.kernel_width)
    width = g.channels // g.offset_groups
    for sample in range(count):
        row, column = divmod(pixels[sample], g.out_width)
        place = (((image * g.out_height + row) * g.kernel_height + i) * g.out_width + column) * g.kernel_width + j
        copy_row(
            grad + (place * g.channels + offset_group * width), sample_grads.data + sample * sample_grads.pitch, width
        )
