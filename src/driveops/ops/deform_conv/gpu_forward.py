"""The forward kernels. `gpu_sampling` explains the names, and `gpu_plan` the blocks."""

import triton
import triton.language as tl

from driveops.gpu.kernel import Size, kernel, load_f32, program, split
from driveops.ops.deform_conv.gpu_sampling import (
    Sizes,
    blend,
    column_offsets,
    corner_weights,
    fetch_corners,
    load_filters,
    locate_tap,
    pixel_and_tap,
)


@kernel
def convolve(
    rows: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    height: Size,
    width: Size,
    out_width: Size,
    pixels: Size,
    stop: Size,
    window: tl.tuple,
    filters: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    output: tl.tensor,
    LAYER: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    RELU: tl.constexpr,
    PRECISION: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Computes an (OUTPUTS, PIXELS) block of the output, sampling straight into the product.

    The samples must be the product's right operand. On sm_90 a computed left operand stays in registers, which Triton
    lets the next step overwrite while the asynchronous product still reads them.

    Each step fetches the next one's corners, which arrive during its product. Triton pipelines only the weights, then:
    its copies bypass the L1 cache, where the taps of a block of channels find each other's corners.
    """
    sizes = Sizes(height, width, out_width, pixels, stop, window)
    rest, output_block = split(program(INDEX), tl.cdiv(LAYER.group_outputs, OUTPUTS))
    pixel_block, group = split(rest, LAYER.groups)
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)
    in_group = output_block * OUTPUTS + tl.arange(0, OUTPUTS)[:, None]
    steps = LAYER.group_channels // LAYER.segment * tl.cdiv(LAYER.segment, CHANNELS) * LAYER.taps
    first_step = group * steps
    total = tl.zeros((OUTPUTS, PIXELS), tl.float32)
    corners, weights = _fetch_step(sizes, rows, offset, mask, pixel[:, None], first_step, LAYER, CHANNELS)
    for step in range(steps):
        samples = blend(corners, weights).to(filters.dtype.element_ty)
        following = first_step + tl.minimum(step + 1, steps - 1)
        corners, weights = _fetch_step(sizes, rows, offset, mask, pixel[:, None], following, LAYER, CHANNELS)
        segment, in_segment, tap = _work_of_step(first_step + step, LAYER, CHANNELS)
        block = load_filters(filters, tap, segment, in_segment, in_group, LAYER)
        total = tl.dot(block, tl.trans(samples), total, input_precision=PRECISION)

    if bias is not None:
        total += load_f32(bias + group * LAYER.group_outputs + in_group, in_group < LAYER.group_outputs)
    if residual is None:  # Then nothing is added any more, and a half type is cheaper to cut up.
        total = total.to(output.dtype.element_ty)
    # In strips, since the addresses of a whole NCHW block would take more registers than the loop does.
    strips = _halved(_halved(_halved((total,))))
    for index in tl.static_range(8):
        in_strip = output_block * OUTPUTS + index * (OUTPUTS // 8) + tl.arange(0, OUTPUTS // 8)[:, None]
        out_channel = group * LAYER.group_outputs + in_strip
        at = _image_offsets(pixel[None, :], out_channel, pixels, LAYER.out_channels, CHANNELS_LAST)
        wanted = (in_strip < LAYER.group_outputs) & (pixel[None, :] < stop)
        _finish(output, residual, at, strips[index], wanted, RELU)


@kernel
def convolve_depthwise(
    rows: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    height: Size,
    width: Size,
    out_width: Size,
    pixels: Size,
    stop: Size,
    window: tl.tuple,
    filters: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    output: tl.tensor,
    LAYER: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    RELU: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Computes a (PIXELS, CHANNELS) block of the output within one offset group, with no matrix product."""
    sizes = Sizes(height, width, out_width, pixels, stop, window)
    rest, channel_block = split(program(INDEX), tl.cdiv(LAYER.offset_channels, CHANNELS))
    pixel_block, offset_group = split(rest, LAYER.offset_groups)
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    in_group = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    channel = offset_group * LAYER.offset_channels + in_group
    wanted = in_group < LAYER.offset_channels
    total = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for tap in range(LAYER.taps):
        cell, first_row, factor = locate_tap(sizes, offset, mask, pixel, offset_group, tap, LAYER)
        samples = blend(fetch_corners(rows + channel, wanted, cell, first_row, LAYER), corner_weights(cell, factor))
        total += samples * load_f32(filters + tl.cast(tap, INDEX) * LAYER.channels + channel, wanted)
    if bias is not None:
        total += load_f32(bias + channel, wanted)
    wanted = wanted & (pixel < stop)
    _store_image(output, residual, total, wanted, pixel, channel, pixels, LAYER.channels, CHANNELS_LAST, RELU)


@kernel
def finish_product(
    product: tl.tensor,
    pixels: Size,
    stop: Size,
    residual: tl.tensor,
    output: tl.tensor,
    LAYER: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    RELU: tl.constexpr,
    PIXELS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes a (PIXELS, OUTPUTS) block of the output from the (N·Ho·Wo, Cout) `product`, which may be its memory."""
    pixel_block, output_block = split(program(INDEX), tl.cdiv(LAYER.out_channels, OUTPUTS))
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = output_block * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    wanted = (pixel < stop) & (channel < LAYER.out_channels)
    total = load_f32(product + (pixel * LAYER.out_channels + channel), wanted)
    _store_image(output, residual, total, wanted, pixel, channel, pixels, LAYER.out_channels, CHANNELS_LAST, RELU)


@kernel
def sample_columns(
    rows: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    height: Size,
    width: Size,
    out_width: Size,
    pixels: Size,
    stop: Size,
    window: tl.tuple,
    start: Size,
    columns: tl.tensor,
    LAYER: tl.constexpr,
    UNFOLDED: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    SLOTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Samples one offset group into SLOTS consecutive slots of `columns`, whose chunk begins at the pixel `start`."""
    sizes = Sizes(height, width, out_width, pixels, stop, window)
    slot_block, offset_group = split(program(INDEX), LAYER.offset_groups)
    slot = slot_block * SLOTS + tl.arange(0, SLOTS)[:, None]
    in_chunk, tap = pixel_and_tap(sizes, slot, LAYER, UNFOLDED)
    pixel = start + in_chunk
    cell, first_row, factor = locate_tap(sizes, offset, mask, pixel, offset_group, tap, LAYER)
    weights = corner_weights(cell, factor)
    for first in range(0, LAYER.offset_channels, CHANNELS):
        in_group = first + tl.arange(0, CHANNELS)[None, :]
        channel = offset_group * LAYER.offset_channels + in_group
        wanted = (in_group < LAYER.offset_channels) & (pixel < stop)
        samples = blend(fetch_corners(rows + channel, wanted, cell, first_row, LAYER), weights)
        if UNFOLDED:
            area = tl.cast(pixels, INDEX) * LAYER.taps
            _store_image(columns, None, samples, wanted, slot, channel, area, LAYER.channels, CHANNELS_LAST, RELU=False)
        else:
            tl.store(columns + column_offsets(slot, channel, LAYER), samples, mask=wanted)


@triton.jit
def _work_of_step(step: tl.tensor, LAYER: tl.constexpr, CHANNELS: tl.constexpr) -> tl.tuple:
    """Its segment, its (1, CHANNELS) channels within that, and its tap."""
    rest, tap = split(step, LAYER.taps)
    segment, channel_block = split(rest, tl.cdiv(LAYER.segment, CHANNELS))
    return segment, channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :], tap


@triton.jit
def _fetch_step(
    sizes: Sizes,
    rows: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    pixel: tl.tensor,
    step: tl.tensor,
    LAYER: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tuple:
    """The arguments of `blend`."""
    segment, in_segment, tap = _work_of_step(step, LAYER, CHANNELS)
    offset_group = segment // (LAYER.offset_channels // LAYER.segment)
    cell, first_row, factor = locate_tap(sizes, offset, mask, pixel, offset_group, tap, LAYER)
    channels = rows + segment * LAYER.segment + in_segment
    return fetch_corners(channels, in_segment < LAYER.segment, cell, first_row, LAYER), corner_weights(cell, factor)


@triton.jit
def _halved(blocks: tl.tuple) -> tl.tuple:
    """The upper rows and the lower ones of each."""
    halves: tl.tuple = ()
    for index in tl.static_range(len(blocks)):
        block = blocks[index]
        upper, lower = tl.split(tl.permute(tl.reshape(block, (2, block.shape[0] // 2, block.shape[1])), (1, 2, 0)))
        halves += (upper, lower)
    return halves


@triton.jit
def _image_offsets(
    pixel: tl.tensor, channel: tl.tensor, area: tl.tensor, channels: tl.tensor, CHANNELS_LAST: tl.constexpr
) -> tl.tensor:
    """In dense images of `area` pixels each."""
    if CHANNELS_LAST:
        return pixel * channels + channel
    else:
        image, in_image = split(pixel, area)
        return (image * channels + channel) * area + in_image


@triton.jit
def _store_image(
    output: tl.tensor,
    residual: tl.tensor,
    values: tl.tensor,
    wanted: tl.tensor,
    pixel: tl.tensor,
    channel: tl.tensor,
    area: tl.tensor,
    CHANNEL_COUNT: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    RELU: tl.constexpr,
) -> None:
    """Finishes a (pixels, channels) block."""
    if CHANNELS_LAST:
        at = _image_offsets(pixel, channel, area, CHANNEL_COUNT, CHANNELS_LAST)
        _finish(output, residual, at, values, wanted, RELU)
    else:  # Triton cannot see that the pixels are neighbours, and then lays its threads along the last axis.
        at = _image_offsets(tl.trans(pixel), tl.trans(channel), area, CHANNEL_COUNT, CHANNELS_LAST)
        _finish(output, residual, at, tl.trans(values), tl.trans(wanted), RELU)


@triton.jit
def _finish(
    output: tl.tensor, residual: tl.tensor, at: tl.tensor, values: tl.tensor, wanted: tl.tensor, RELU: tl.constexpr
) -> None:
    """Stores `values`, after the residual, which is None or laid out like the output, and the ReLU."""
    if residual is not None:
        values += load_f32(residual + at, wanted)
    if RELU:
        values = values.to(tl.float32)
        values = tl.where(values < 0, 0.0, values)  # NaN stays.
    tl.store(output + at, values, mask=wanted)
