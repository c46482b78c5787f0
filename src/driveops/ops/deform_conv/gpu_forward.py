"""The forward kernels.

`rows` is the input as (N·H·W, C), and `filters` the weights as (Cout, K, C/groups). SEGMENT is `Geometry.segment`,
GROUP_OUTPUTS is Cout/groups, and `gpu_plan` describes the blocks.
"""

import triton.language as tl

from driveops.gpu import bilinear
from driveops.gpu.kernel import aligned, kernel, load_f32, program, split
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.gpu_sampling import is_pixel, load_filters, locate_tap, offset_group_of, unfolded_position


@kernel
def convolve(
    sizes: Geometry,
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
    """Computes a (PIXELS, OUTPUTS) block of the output, sampling straight into the left operand of the product.

    `strides` are the output's, for an image, a channel and a pixel.
    """
    rest, output_block = split(program(INDEX), tl.cdiv(GROUP_OUTPUTS, OUTPUTS))
    pixel_block, group = split(rest, sizes.groups)
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    in_group = output_block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    lanes = tl.arange(0, CHANNELS)
    segments = sizes.channels // sizes.groups // SEGMENT
    total = tl.zeros((PIXELS, OUTPUTS), tl.float32)
    pitch = aligned(sizes.channels, SEGMENT)
    for step in range(segments * sizes.taps):
        segment_start = (group * segments + step // sizes.taps) * SEGMENT
        tap = step % sizes.taps
        cell, first_row, factor = locate_tap(sizes, offset, mask, pixel, offset_group_of(sizes, segment_start), tap)
        for first in range(0, SEGMENT, CHANNELS):
            in_segment = first + lanes[None, :]
            channels = rows + segment_start + in_segment
            samples = bilinear.sample(channels, in_segment < SEGMENT, pitch, cell, first_row) * factor
            weights = load_filters(
                sizes, filters, tap, segment_start, first + lanes[:, None], in_group, SEGMENT, GROUP_OUTPUTS
            )
            total = tl.dot(samples.to(weights.dtype), weights, total, input_precision=PRECISION)

    out_channel = group * GROUP_OUTPUTS + in_group
    if bias is not None:
        total += load_f32(bias + out_channel, in_group < GROUP_OUTPUTS)
    image, in_image = split(pixel, sizes.pixels)
    image_stride, channel_stride, pixel_stride = strides
    at = image * image_stride + out_channel * channel_stride + in_image * pixel_stride
    tl.store(output + at, total, mask=is_pixel(sizes, pixel) & (in_group < GROUP_OUTPUTS))


@kernel
def unfold(
    sizes: Geometry,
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
    """Samples one tap of PIXELS pixels, for one offset group, into `output`: (N, C, Ho·kh, Wo·kw) with `strides`."""
    rest, tap = split(program(INDEX), sizes.taps)
    pixel_block, offset_group = split(rest, sizes.offset_groups)
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    cell, first_row, factor = locate_tap(sizes, offset, mask, pixel, offset_group, tap)
    image, y, x = unfolded_position(sizes, pixel, tap)
    image_stride, channel_stride, row_stride, column_stride = strides
    into = output + image * image_stride + y * row_stride + x * column_stride
    for first in range(0, SEGMENT, CHANNELS):
        in_segment = first + tl.arange(0, CHANNELS)[None, :]
        channel = offset_group * SEGMENT + in_segment
        wanted = in_segment < SEGMENT
        samples = bilinear.sample(rows + channel, wanted, sizes.channels, cell, first_row) * factor
        tl.store(into + channel * channel_stride, samples, mask=wanted & is_pixel(sizes, pixel))
