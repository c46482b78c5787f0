"""The backward kernels.

`grad` is the incoming gradient as (N·Ho·Wo, Cout), and the other names are as in `gpu_forward`. For `deform_unfold`,
`filters` is None and `grad` holds the samples' gradients themselves, channels-last.
"""

import triton
import triton.language as tl

from driveops.gpu import bilinear
from driveops.gpu.kernel import aligned, kernel, load_f32, program, split
from driveops.gpu.row_lists import find_lists
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.gpu_sampling import (
    filter_offsets,
    is_pixel,
    load_filters,
    locate_tap,
    offset_group_of,
    tap_plane,
    unfolded_row,
)


@kernel
def differentiate_samples(
    sizes: Geometry,
    rows: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    filters: tl.tensor,
    grad: tl.tensor,
    grad_offset: tl.tensor,
    grad_mask: tl.tensor,
    grad_rows: tl.tensor,
    keys: tl.tensor,
    factors: tl.tensor,
    SEGMENT: tl.constexpr,
    GROUP_OUTPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Computes the gradients of one tap's samples for PIXELS pixels, and from them those of its offsets and masks.

    The input's gradient is either added to `grad_rows`, or left to `collect_input`, for which the samples' corners are
    recorded in `keys` and `factors`. Any output may be None.
    """
    rest, tap = split(program(INDEX), sizes.taps)
    pixel_block, offset_group = split(rest, sizes.offset_groups)
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    cell, first_row, factor = locate_tap(sizes, offset, mask, pixel, offset_group, tap)
    plane = tap_plane(sizes, pixel, offset_group, tap)
    in_image = pixel % sizes.pixels
    if keys is not None:
        first_key = plane.to(keys.dtype.element_ty) * sizes.height * sizes.width
        bilinear.record_corners(keys, factors, plane * sizes.pixels + in_image, cell, first_key, factor)

    by_factor = tl.zeros((PIXELS, 1), tl.float32)
    by_y = tl.zeros((PIXELS, 1), tl.float32)
    by_x = tl.zeros((PIXELS, 1), tl.float32)
    pitch = aligned(sizes.channels, SEGMENT)
    segments = sizes.channels // sizes.offset_groups // SEGMENT
    for step in range(segments * tl.cdiv(SEGMENT, CHANNELS)):
        segment, channel_block = split(step, tl.cdiv(SEGMENT, CHANNELS))
        segment_start = (offset_group * segments + segment) * SEGMENT
        in_segment = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
        channel = segment_start + in_segment
        wanted = in_segment < SEGMENT
        if filters is None:
            at = unfolded_row(sizes, pixel, tap) * sizes.channels
            sample_grad = load_f32(grad + at + channel, wanted & cell.live)
        else:
            sample_grad = tl.zeros((PIXELS, CHANNELS), tl.float32)
            for first in range(0, GROUP_OUTPUTS, OUTPUTS):
                output = first + tl.arange(0, OUTPUTS)
                incoming = _load_grad(sizes, grad, pixel, cell.live, segment_start, output[None, :], GROUP_OUTPUTS)
                weights = load_filters(
                    sizes, filters, tap, segment_start, in_segment, output[:, None], SEGMENT, GROUP_OUTPUTS
                )
                sample_grad = tl.dot(incoming, weights, sample_grad, input_precision=PRECISION)
            sample_grad = tl.where(wanted & cell.live, sample_grad, 0.0)
        if grad_rows is not None:
            bilinear.spread_gradient(grad_rows + channel, wanted, pitch, cell, first_row, sample_grad * factor)
        value, slope_y, slope_x = bilinear.derivatives(rows + channel, wanted, pitch, cell, first_row)
        by_factor += tl.sum(value * sample_grad, axis=1, keep_dims=True)
        by_y += tl.sum(slope_y * sample_grad, axis=1, keep_dims=True)
        by_x += tl.sum(slope_x * sample_grad, axis=1, keep_dims=True)

    if grad_offset is not None:
        tl.store(grad_offset + 2 * plane * sizes.pixels + in_image, by_y * factor, mask=is_pixel(sizes, pixel))
        tl.store(grad_offset + (2 * plane + 1) * sizes.pixels + in_image, by_x * factor, mask=is_pixel(sizes, pixel))
    if grad_mask is not None:
        tl.store(grad_mask + plane * sizes.pixels + in_image, by_factor, mask=is_pixel(sizes, pixel))


@kernel
def collect_input(
    sizes: Geometry,
    order: tl.tensor,
    starts: tl.tensor,
    factors: tl.tensor,
    filters: tl.tensor,
    grad: tl.tensor,
    grad_rows: tl.tensor,
    SEGMENT: tl.constexpr,
    GROUP_OUTPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Sums a (PIXELS, CHANNELS) block of the input's gradient, `grad_rows`, in a fixed order.

    `order` and `starts` (see `row_lists`) list, for each (image, offset group, tap, input pixel), the samples that have
    a corner there. Those share their tap's weights, so a pixel first sums their incoming gradients and multiplies once.
    """
    rest, channel_block = split(program(INDEX), tl.cdiv(SEGMENT, CHANNELS))
    pixel_block, segment = split(rest, sizes.channels // SEGMENT)
    row = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    image, in_image = split(row, sizes.height * sizes.width)
    segment_start = segment * SEGMENT
    in_segment = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    channel = segment_start + in_segment
    wanted = in_segment < SEGMENT
    total = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for tap in range(sizes.taps):
        plane = tap_plane(sizes, image * sizes.pixels, offset_group_of(sizes, segment_start), tap)
        key = plane * sizes.height * sizes.width + in_image
        first_entry, length, longest = find_lists(starts, key, image < sizes.batch)
        if filters is None:
            for step in range(longest):
                listed = step < length
                pixel, factor = _read_entry(sizes, order, factors, first_entry + step, listed, image)
                at = unfolded_row(sizes, pixel, tap) * sizes.channels + channel
                total += factor * load_f32(grad + at, wanted & listed)
        else:
            for first in range(0, GROUP_OUTPUTS, OUTPUTS):
                output = first + tl.arange(0, OUTPUTS)
                incoming = tl.zeros((PIXELS, OUTPUTS), tl.float32)
                for step in range(longest):
                    listed = step < length
                    pixel, factor = _read_entry(sizes, order, factors, first_entry + step, listed, image)
                    term = _load_grad(sizes, grad, pixel, listed, segment_start, output[None, :], GROUP_OUTPUTS)
                    incoming += factor * term
                weights = load_filters(
                    sizes, filters, tap, segment_start, in_segment, output[:, None], SEGMENT, GROUP_OUTPUTS
                )
                total = tl.dot(incoming.to(weights.dtype), weights, total, input_precision=PRECISION)
    tl.store(grad_rows + row * sizes.channels + channel, total, mask=wanted & (image < sizes.batch))


@kernel
def sum_weight_chunks(
    sizes: Geometry,
    rows: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    grad: tl.tensor,
    partial: tl.tensor,
    chunks: tl.tensor,
    SEGMENT: tl.constexpr,
    GROUP_OUTPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Sums the incoming gradient times one tap's samples over a chunk, which is every `chunks`-th block of pixels.

    The result is an (OUTPUTS, CHANNELS) block of `partial`, (chunks, Cout, K, C/groups).
    """
    rest, output_block = split(program(INDEX), tl.cdiv(GROUP_OUTPUTS, OUTPUTS))
    rest, channel_block = split(rest, tl.cdiv(SEGMENT, CHANNELS))
    rest, segment = split(rest, sizes.channels // SEGMENT)
    chunk, tap = split(rest, sizes.taps)
    segment_start = segment * SEGMENT
    in_segment = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    channels = rows + segment_start + in_segment
    pitch = aligned(sizes.channels, SEGMENT)
    output = output_block * OUTPUTS + tl.arange(0, OUTPUTS)
    total = tl.zeros((OUTPUTS, CHANNELS), tl.float32)
    pixel_blocks = tl.cdiv(tl.cast(sizes.batch, INDEX) * sizes.pixels, PIXELS)
    for step in range(tl.cdiv(pixel_blocks - chunk, chunks)):
        pixel = (chunk + step * chunks) * PIXELS + tl.arange(0, PIXELS)[:, None]
        cell, first_row, factor = locate_tap(sizes, offset, mask, pixel, offset_group_of(sizes, segment_start), tap)
        samples = bilinear.sample(channels, in_segment < SEGMENT, pitch, cell, first_row) * factor
        incoming = _load_grad(sizes, grad, pixel, is_pixel(sizes, pixel), segment_start, output[None, :], GROUP_OUTPUTS)
        total = tl.dot(tl.trans(incoming), samples.to(incoming.dtype), total, input_precision=PRECISION)
    at, wanted = filter_offsets(sizes, tap, segment_start, in_segment, output[:, None], SEGMENT, GROUP_OUTPUTS)
    tl.store(partial + chunk * GROUP_OUTPUTS * sizes.taps * pitch + at, total, mask=wanted)


@triton.jit
def _load_grad(
    sizes: Geometry,
    grad: tl.tensor,
    pixel: tl.tensor,
    wanted: tl.tensor,
    channel: tl.tensor,
    output: tl.tensor,
    GROUP_OUTPUTS: tl.constexpr,
) -> tl.tensor:
    """The incoming gradient of outputs of the group that the input channel `channel` is in."""
    row_start = pixel * aligned(sizes.out_channels, GROUP_OUTPUTS)
    group = channel // (sizes.channels // sizes.groups)
    at = row_start + group * GROUP_OUTPUTS + output
    return tl.load(grad + at, mask=wanted & (output < GROUP_OUTPUTS), other=0.0)


@triton.jit
def _read_entry(
    sizes: Geometry, order: tl.tensor, factors: tl.tensor, position: tl.tensor, wanted: tl.tensor, image: tl.tensor
) -> tl.tuple:
    """The output pixel of the corner at `position` in the sorted order, and its bilinear weight times the mask."""
    entry = tl.load(order + position, mask=wanted, other=0).to(image.dtype)
    sample = entry // 4  # Each has four corners.
    return image * sizes.pixels + sample % sizes.pixels, load_f32(factors + entry, wanted)
