"""The backward kernels.

`grad` is the channels-last incoming gradient. For `deform_unfold`, `filters` is None and `grad` holds the samples'
gradients themselves.
"""

import triton
import triton.language as tl

from driveops.gpu import bilinear
from driveops.gpu.kernel import aligned, kernel, load_f32, program, split
from driveops.gpu.row_lists import find_lists
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.gpu_sampling import filter_offsets, is_pixel, land, load_filters, tap_plane, unfolded_row


@kernel
def differentiate_samples(
    g: Geometry,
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
    """A program owns the offset and mask gradients of one tap of some pixels. Any output may be None.

    The input's gradient is either added to `grad_rows`, or filed in `keys` and `factors` for `collect_input`.
    """
    rest, tap = split(program(INDEX), g.taps)
    pixel_block, offset_group = split(rest, g.offset_groups)
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    cell, first_row, factor = land(g, offset, mask, pixel, offset_group, tap)
    plane, within = tap_plane(g, pixel, offset_group, tap), pixel % g.pixels
    if keys is not None:
        first_list = plane.to(keys.dtype.element_ty) * g.height * g.width
        bilinear.file_corners(keys, factors, plane * g.pixels + within, cell, first_list, factor)

    by_factor = tl.zeros((PIXELS, 1), tl.float32)
    by_y, by_x = by_factor, by_factor
    segments = g.channels // g.offset_groups // SEGMENT
    for step in range(segments * tl.cdiv(SEGMENT, CHANNELS)):
        start = (offset_group * segments + step // tl.cdiv(SEGMENT, CHANNELS)) * SEGMENT
        in_segment = step % tl.cdiv(SEGMENT, CHANNELS) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
        channel, wanted = start + in_segment, in_segment < SEGMENT
        if filters is None:
            incoming = load_f32(grad + unfolded_row(g, pixel, tap) * g.channels + channel, wanted & cell.live)
        else:
            incoming = tl.zeros((PIXELS, CHANNELS), tl.float32)
            for first in range(0, GROUP_OUTPUTS, OUTPUTS):
                output = first + tl.arange(0, OUTPUTS)
                left = _load_grad(g, grad, pixel, cell.live, start, output[None, :], GROUP_OUTPUTS)
                right = load_filters(g, filters, tap, start, in_segment, output[:, None], SEGMENT, GROUP_OUTPUTS)
                incoming = tl.dot(left, right, incoming, input_precision=PRECISION)
            incoming = tl.where(wanted & cell.live, incoming, 0.0)
        if grad_rows is not None:
            bilinear.spread_gradient(
                grad_rows + channel, wanted, aligned(g.channels, SEGMENT), cell, first_row, incoming * factor
            )
        value, slope_y, slope_x = bilinear.derivatives(
            rows + channel, wanted, aligned(g.channels, SEGMENT), cell, first_row
        )
        by_factor += tl.sum(value * incoming, axis=1, keep_dims=True)
        by_y += tl.sum(slope_y * incoming, axis=1, keep_dims=True)
        by_x += tl.sum(slope_x * incoming, axis=1, keep_dims=True)

    if grad_offset is not None:
        tl.store(grad_offset + 2 * plane * g.pixels + within, by_y * factor, mask=is_pixel(g, pixel))
        tl.store(grad_offset + (2 * plane + 1) * g.pixels + within, by_x * factor, mask=is_pixel(g, pixel))
    if grad_mask is not None:
        tl.store(grad_mask + plane * g.pixels + within, by_factor, mask=is_pixel(g, pixel))


@kernel
def collect_input(
    g: Geometry,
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
    """The reproducible gradient of the input, from a list for each (image, offset group, tap, input pixel).

    All the samples of one tap share their weights, so a pixel first sums their incoming gradients and multiplies once.
    """
    rest, channel_block = split(program(INDEX), tl.cdiv(SEGMENT, CHANNELS))
    pixel_block, segment = split(rest, g.channels // SEGMENT)
    row = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    image, within = split(row, g.height * g.width)
    start, in_segment = segment * SEGMENT, channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    channel, wanted = start + in_segment, in_segment < SEGMENT
    total = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for tap in range(g.taps):
        plane = tap_plane(g, image * g.pixels, start // (g.channels // g.offset_groups), tap)
        first_entry, length, longest = find_lists(starts, plane * g.height * g.width + within, image < g.batch)
        if filters is None:
            for step in range(longest):
                pixel, factor = _read_entry(g, order, factors, first_entry + step, step < length, image)
                at = unfolded_row(g, pixel, tap) * g.channels + channel
                total += factor * load_f32(grad + at, wanted & (step < length))
        else:
            for first in range(0, GROUP_OUTPUTS, OUTPUTS):
                output, left = first + tl.arange(0, OUTPUTS), tl.zeros((PIXELS, OUTPUTS), tl.float32)
                for step in range(longest):
                    pixel, factor = _read_entry(g, order, factors, first_entry + step, step < length, image)
                    left += factor * _load_grad(g, grad, pixel, step < length, start, output[None, :], GROUP_OUTPUTS)
                right = load_filters(g, filters, tap, start, in_segment, output[:, None], SEGMENT, GROUP_OUTPUTS)
                total = tl.dot(left.to(right.dtype), right, total, input_precision=PRECISION)
    tl.store(grad_rows + row * g.channels + channel, total, mask=wanted & (image < g.batch))


@kernel
def sum_weight_chunks(
    g: Geometry,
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
    """Fills (chunks, Cout, K, C/groups). A chunk is every `chunks`-th block of pixels."""
    rest, output_block = split(program(INDEX), tl.cdiv(GROUP_OUTPUTS, OUTPUTS))
    rest, channel_block = split(rest, tl.cdiv(SEGMENT, CHANNELS))
    rest, segment = split(rest, g.channels // SEGMENT)
    chunk, tap = split(rest, g.taps)
    start, in_segment = segment * SEGMENT, channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    channels, pitch = rows + start + in_segment, aligned(g.channels, SEGMENT)
    output = output_block * OUTPUTS + tl.arange(0, OUTPUTS)
    total = tl.zeros((OUTPUTS, CHANNELS), tl.float32)
    for step in range(tl.cdiv(tl.cdiv(tl.cast(g.batch, INDEX) * g.pixels, PIXELS) - chunk, chunks)):
        pixel = (chunk + step * chunks) * PIXELS + tl.arange(0, PIXELS)[:, None]
        cell, first_row, factor = land(g, offset, mask, pixel, start // (g.channels // g.offset_groups), tap)
        samples = bilinear.sample(channels, in_segment < SEGMENT, pitch, cell, first_row) * factor
        incoming = _load_grad(g, grad, pixel, is_pixel(g, pixel), start, output[None, :], GROUP_OUTPUTS)
        total = tl.dot(tl.trans(incoming), samples.to(incoming.dtype), total, input_precision=PRECISION)
    at, wanted = filter_offsets(g, tap, start, in_segment, output[:, None], SEGMENT, GROUP_OUTPUTS)
    tl.store(partial + chunk * GROUP_OUTPUTS * g.taps * pitch + at, total, mask=wanted)


@triton.jit
def _load_grad(
    g: Geometry,
    grad: tl.tensor,
    pixel: tl.tensor,
    wanted: tl.tensor,
    channel: tl.tensor,
    output: tl.tensor,
    GROUP_OUTPUTS: tl.constexpr,
) -> tl.tensor:
    """The incoming gradient of outputs of the group that the input channel `channel` is in."""
    at = pixel * aligned(g.out_channels, GROUP_OUTPUTS) + channel // (g.channels // g.groups) * GROUP_OUTPUTS + output
    return tl.load(grad + at, mask=wanted & (output < GROUP_OUTPUTS), other=0.0)


@triton.jit
def _read_entry(
    g: Geometry, order: tl.tensor, factors: tl.tensor, position: tl.tensor, wanted: tl.tensor, image: tl.tensor
) -> tl.tuple:
    """The output pixel that an entry of a list came from, and its factor."""
    entry = tl.load(order + position, mask=wanted, other=0).to(image.dtype)
    return image * g.pixels + entry // 4 % g.pixels, load_f32(factors + entry, wanted)
