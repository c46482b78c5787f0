"""The forward kernels. `rows` is the channels-last input, and SEGMENT is `Geometry.segment`."""

import triton.language as tl

from driveops.gpu import bilinear
from driveops.gpu.kernel import aligned, kernel, load_f32, program, split
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.gpu_sampling import is_pixel, land, load_filters, unfolded_place


@kernel
def convolve(
    g: Geometry,
    rows: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    filters: tl.tensor,
    bias: tl.tensor,
    output: tl.tensor,
    strides: tl.tuple,
    SEGMENT: tl.constexpr,
    GROUP_OUTPUTS: tl.constexpr,
    PRECISION: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Samples straight into the left operand of the product. `strides` are the output's: image, channel and pixel."""
    rest, output_block = split(program(INDEX), tl.cdiv(GROUP_OUTPUTS, OUTPUTS))
    pixel_block, group = split(rest, g.groups)
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    in_group, lanes = output_block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :], tl.arange(0, CHANNELS)
    segments = g.channels // g.groups // SEGMENT
    total = tl.zeros((PIXELS, OUTPUTS), tl.float32)
    pitch = aligned(g.channels, SEGMENT)
    for step in range(segments * g.taps):
        start, tap = (group * segments + step // g.taps) * SEGMENT, step % g.taps
        cell, first_row, factor = land(g, offset, mask, pixel, start // (g.channels // g.offset_groups), tap)
        for first in range(0, SEGMENT, CHANNELS):
            in_segment = first + lanes[None, :]
            samples = bilinear.sample(rows + start + in_segment, in_segment < SEGMENT, pitch, cell, first_row) * factor
            weights = load_filters(g, filters, tap, start, first + lanes[:, None], in_group, SEGMENT, GROUP_OUTPUTS)
            total = tl.dot(samples.to(weights.dtype), weights, total, input_precision=PRECISION)

    channel_out = group * GROUP_OUTPUTS + in_group
    if bias is not None:
        total += load_f32(bias + channel_out, in_group < GROUP_OUTPUTS)
    image, within = split(pixel, g.pixels)
    at = image * strides[0] + channel_out * strides[1] + within * strides[2]
    tl.store(output + at, total, mask=is_pixel(g, pixel) & (in_group < GROUP_OUTPUTS))


@kernel
def unfold(
    g: Geometry,
    rows: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    output: tl.tensor,
    strides: tl.tuple,
    SEGMENT: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    rest, tap = split(program(INDEX), g.taps)
    pixel_block, offset_group = split(rest, g.offset_groups)
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    cell, first_row, factor = land(g, offset, mask, pixel, offset_group, tap)
    image, y, x = unfolded_place(g, pixel, tap)
    into = output + image * strides[0] + y * strides[2] + x * strides[3]
    for first in range(0, SEGMENT, CHANNELS):
        within = first + tl.arange(0, CHANNELS)[None, :]
        channel, wanted = offset_group * SEGMENT + within, within < SEGMENT
        samples = bilinear.sample(rows + channel, wanted, g.channels, cell, first_row) * factor
        tl.store(into + channel * strides[1], samples, mask=wanted & is_pixel(g, pixel))
