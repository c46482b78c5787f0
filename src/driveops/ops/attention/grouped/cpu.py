"""A core works on one block of groups at a time: it makes a padded copy of their map, then samples it for each pixel.

All of a pixel's groups are located before any is sampled, so that the processor need not wait for the positions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.gradient import unpack
from driveops.core.plan import MOST_LANES, round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu.bilinear import Corners, blend, spread_gradient
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.layout import filling
from driveops.cpu.rows import prefetch_row
from driveops.cpu.vector import Buffer, clear, lanes, splat, store
from driveops.ops._shared.feature_maps.cpu import Map, coordinate_gradients
from driveops.ops.attention.cpu_padding import (
    Layout,
    copy_padded,
    corners_in_layout,
    padded_depth,
    padded_layout,
    padded_size,
    padded_sizes,
    unpad,
)
from driveops.ops.attention.cpu_products import CORNERS, add_terms, note_products, products_scratch, write_gradients
from driveops.ops.attention.cpu_samples import Samples, cell_of, corner_weights_of, samples_scratch
from driveops.ops.attention.grouped import plan
from driveops.ops.attention.grouped.cpu_taps import (
    Pixel,
    Taps,
    locate_taps,
    make_taps,
    next_pixel,
    prefetch_later_pixel,
    window_centre,
)
from driveops.ops.attention.grouped.geometry import Geometry, measure
from driveops.ops.attention.grouped.plan import MOST_GROUPS, Blocks
from driveops.ops.attention.sizes import Sizes

_USUAL_CHANNELS = 16
_USUAL_TAPS = 9
_USUAL_DTYPES = (torch.float32, torch.bfloat16)
_LINES_AHEAD = 10  # The line of a padded copy that is prefetched lies beyond the reach of most offsets.


class Work(NamedTuple):
    """What both passes take."""

    input: Buffer  # (N, H, W, G, D)
    taps: Taps
    sizes: Sizes
    geometry: Geometry
    blocks: Blocks
    layout: Layout
    padded: Buffer  # The copy of a block's map.
    samples: Samples  # For each group of a block, a pixel's K samples and the rest of their last vector.


class Gradients(NamedTuple):
    input: Buffer  # (N, H, W, G, D)
    offset: Buffer  # (N·Ho·Wo, G, K, 2)
    mask: Buffer  # (N·Ho·Wo, G, K)
    padded: Buffer  # That of a block's padded copy.
    products: Buffer  # For `note_products`.
    needs_input: bool


def grouped_sample(output: Tensor, input: Tensor, offset: Tensor, mask: Tensor, *window: Any) -> None:
    sizes, geometry = measure(input, offset, mask, *window)
    planned, blocks = plan.for_forward(sizes, settings.current_platform())
    work = _work(sizes, geometry, blocks, input, _as_wide(offset, input), _as_wide(mask, input), *window)
    _sample(planned, _specialisation(sizes, input), work, output)


def grouped_sample_backward(
    gradients: list[Tensor], grad: Tensor, input: Tensor, offset: Tensor, mask: Tensor, *rest: Any
) -> None:
    *window, needed = rest
    grad_input, grad_offset, grad_mask = unpack(gradients, needed)
    sizes, geometry = measure(input, offset, mask, *window)
    planned, blocks = plan.for_backward(sizes, settings.current_platform())
    offset = _as_wide(offset, input)
    mask = _as_wide(mask, input)
    work = _work(sizes, geometry, blocks, input, offset, mask, *window)
    needs_input = grad_input is not None
    if grad_input is None:
        grad_input = input.new_empty(0)
    with (
        filling(grad_input) as into_input,
        coordinate_gradients(offset, mask, grad_offset, grad_mask) as (into_offset, into_mask),
    ):
        products = products_scratch(sizes.points, input.dtype)
        into = Gradients(into_input, into_offset, into_mask, work.padded, products, needs_input)  # type: ignore[arg-type]
        _differentiate(planned, _specialisation(sizes, input), work, grad.contiguous(), into)


def _as_wide(tensor: Tensor, input: Tensor) -> Tensor:
    """Offsets or masks that are computed in the same type as the input."""
    return tensor.double() if input.dtype is torch.float64 else tensor


def _work(sizes: Sizes, geometry: Geometry, blocks: Blocks, input: Tensor, *rest: Any) -> Work:
    depth = padded_depth(blocks.groups * sizes.channels, input.dtype)
    map = _whole_map(geometry)
    (elements,) = padded_sizes(map, depth)  # A map is a table of one row.
    padded = Scratch(elements, compute_dtype(input.dtype))
    samples = samples_scratch(MOST_GROUPS * round_up(sizes.points, MOST_LANES), input.dtype)
    taps = make_taps(sizes, input, *rest)
    return Work(input.contiguous(), taps, sizes, geometry, blocks, padded_layout(map, depth), padded, samples)  # type: ignore[arg-type]


def _specialisation(sizes: Sizes, input: Tensor) -> Callable[[Sizes], Sizes]:
    """A kernel is compiled for each function that it is given."""
    is_usual = sizes.channels == _USUAL_CHANNELS and sizes.points == _USUAL_TAPS and input.dtype in _USUAL_DTYPES
    return _as_constants if is_usual else _as_they_are


@inline
def _as_constants(sizes: Sizes) -> Sizes:
    """For the sizes of most networks. The compiler can then unroll a group's short loops, whose upkeep is costly."""
    return Sizes(sizes.batch, sizes.rows, sizes.heads, _USUAL_CHANNELS, sizes.queries, sizes.levels, _USUAL_TAPS)


@inline
def _as_they_are(sizes: Sizes) -> Sizes:
    return sizes


@kernel
def _sample(share: Share, specialise: Callable[[Sizes], Sizes], work: Work, output: Buffer) -> None:
    """Pads a block's map, then sums each pixel's K weighted samples of it into the (N, Ho, Wo, G, D) output."""
    sizes = specialise(work.sizes)
    samples, columns = _samples(sizes, work)
    pitch = sizes.heads * sizes.channels
    unit = share.start
    while unit < share.stop:
        block, first_pixel = divmod(unit, sizes.queries)
        pixels = min(share.stop - unit, sizes.queries - first_pixel)
        image, first_group, groups = _pad_block(sizes, work, block)

        y, x = divmod(first_pixel, work.geometry.out_width)
        pixel = Pixel(image * sizes.queries + first_pixel, y, x)
        for _ in range(pixels):
            for member in range(groups):
                group = first_group + member
                column = member * columns
                locate_taps(sizes, work.geometry, work.taps, pixel, group, samples, column, for_gradients=False)
            for member in range(groups):
                padded = work.padded + member * sizes.channels
                into = output + (pixel.number * pitch + (first_group + member) * sizes.channels)
                _prefetch_later_line(work, padded, pixel, sizes.channels)
                prefetch_later_pixel(into, pitch, sizes.channels)
                for channel in range(0, sizes.channels, lanes(padded)):
                    remaining = sizes.channels - channel
                    total = splat(padded, 0.0)
                    for tap in range(sizes.points):
                        sample = member * columns + tap
                        corners = _corners(samples, sample, padded, work.layout)
                        total += blend(corners, corner_weights_of(samples, sample), channel, remaining)
                    store(into, channel, total, remaining)
            pixel = next_pixel(work.geometry, pixel)
        unit += pixels


@kernel
def _differentiate(
    share: Share, specialise: Callable[[Sizes], Sizes], work: Work, grad: Buffer, into: Gradients
) -> None:
    """Pads a block's map, then differentiates each pixel's samples of it. `grad` is (N, Ho, Wo, G, D).

    The map's gradient is summed in a padded copy of its own.
    """
    sizes = specialise(work.sizes)
    samples, columns = _samples(sizes, work)
    pitch = sizes.heads * sizes.channels
    map = _whole_map(work.geometry)
    for block in range(share.start, share.stop):
        image, first_group, groups = _pad_block(sizes, work, block)
        if into.needs_input:
            clear(into.padded, padded_size(map.height, map.width, work.layout.depth))

        pixel = Pixel(image * sizes.queries, 0, 0)
        for _ in range(sizes.queries):
            for member in range(groups):
                group = first_group + member
                column = member * columns
                locate_taps(sizes, work.geometry, work.taps, pixel, group, samples, column, for_gradients=True)
            for member in range(groups):
                row = pixel.number * sizes.heads + first_group + member
                incoming = grad + row * sizes.channels
                padded = work.padded + member * sizes.channels
                prefetch_later_pixel(incoming, pitch, sizes.channels)
                _prefetch_later_line(work, padded, pixel, sizes.channels)
                for tap in range(sizes.points):
                    corners = _corners(samples, member * columns + tap, padded, work.layout)
                    note_products(into.products, tap, corners, incoming, sizes.channels)
                _write_tap_gradients(sizes, work, samples, member * columns, row, into)
                if into.needs_input:
                    grad_padded = into.padded + member * sizes.channels
                    _prefetch_later_line(work, grad_padded, pixel, sizes.channels)
                    for tap in range(sizes.points):
                        sample = member * columns + tap
                        corners = _corners(samples, sample, grad_padded, work.layout)
                        spread_gradient(corners, corner_weights_of(samples, sample), incoming, sizes.channels)
            pixel = next_pixel(work.geometry, pixel)

        if into.needs_input:
            block_start = into.input + (image * sizes.rows * pitch + first_group * sizes.channels)
            unpad(into.padded, map, work.layout.depth, block_start, pitch, groups * sizes.channels, adds=False)


@inline
def _write_tap_gradients(sizes: Sizes, work: Work, samples: Samples, column: int, row: int, into: Gradients) -> None:
    """Those of the K offsets and masks of `row` of all N·Ho·Wo·G, whose samples begin at `column`."""
    offset = into.offset + 2 * row * sizes.points
    mask = into.mask + row * sizes.points
    prefetch_later_pixel(offset, 2 * sizes.heads * sizes.points, 2 * sizes.points)
    prefetch_later_pixel(mask, sizes.heads * sizes.points, sizes.points)
    add_terms(into.products, sizes.points)
    scale = work.taps.offset_scale
    for tap in range(0, sizes.points, lanes(into.products)):
        products = into.products + tap * CORNERS
        write_gradients(products, samples, column + tap, scale, scale, offset + 2 * tap, mask + tap, sizes.points - tap)


@inline
def _samples(sizes: Sizes, work: Work) -> tuple[Samples, int]:
    """The scratch tables with a pitch that is constant if the sizes are, and the columns that each group has."""
    step = lanes(work.padded)
    columns = (sizes.points + step - 1) // step * step
    return Samples(work.samples.cells, work.samples.factors, MOST_GROUPS * columns), columns


@inline
def _pad_block(sizes: Sizes, work: Work, block: int) -> tuple[int, int, int]:
    """Copies one of all images' blocks. Returns its image, its first group, and how many groups it has."""
    image, block_of_image = divmod(block, work.blocks.per_image)
    first_group = block_of_image * work.blocks.groups
    groups = min(work.blocks.groups, sizes.heads - first_group)
    pitch = sizes.heads * sizes.channels
    block_start = work.input + (image * sizes.rows * pitch + first_group * sizes.channels)
    copy_padded(block_start, pitch, groups * sizes.channels, _whole_map(work.geometry), work.layout.depth, work.padded)
    return image, first_group, groups


@inline
def _corners(samples: Samples, sample: int, padded: Buffer, layout: Layout) -> Corners:
    top, left = cell_of(samples, sample)
    return corners_in_layout(padded, layout, top, left)


@inline
def _prefetch_later_line(work: Work, padded: Buffer, pixel: Pixel, channels: int) -> None:
    centre_y, centre_x = window_centre(work.geometry, pixel)
    later, _, _, _ = corners_in_layout(padded, work.layout, centre_y + _LINES_AHEAD, centre_x)
    prefetch_row(later, channels)


@inline
def _whole_map(geometry: Geometry) -> Map:
    return Map(height=geometry.height, width=geometry.width, first_row=0, first_cell=0)
