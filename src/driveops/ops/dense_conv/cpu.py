"""A convolution as a matrix product: the windows of a tile of pixels are laid out as rows and multiplied at once."""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import ceil_div, streaming_plan
from driveops.cpu import target
from driveops.cpu.bilinear import zero_row
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.matmul import CONTINUE, OVERWRITE, Left, Matrix, multiply, pack_row, scratch_matrix
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, lanes, load, panel_width
from driveops.ops.dense_conv import cpu_winograd
from driveops.ops.dense_conv import plan as cpu_plan
from driveops.ops.dense_conv.cpu_epilogue import Epilogue, finish
from driveops.ops.dense_conv.geometry import Sizes, measure, memory_order

_DEPTH_AT_A_TIME = 512
_COLUMNS_AT_A_TIME = 256  # A multiple of every panel width.


def dense_conv(
    output: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    relu: bool,
) -> None:
    sizes = measure(input, weight, stride, padding, dilation, transposed)
    pixels = _as_pixels(input)
    matrix = weight.permute(memory_order(transposed)).contiguous()
    bias = zero_row(sizes.outputs, torch.float32) if bias is None else bias.contiguous()
    epilogue = Epilogue(output, bias, output if residual is None else _as_pixels(residual), residual is not None, relu)
    if cpu_plan.uses_patches(sizes):
        cpu_winograd.convolve(sizes, pixels, matrix, epilogue)
        return

    platform = settings.current_platform()
    depth = sizes.kernel_height * sizes.kernel_width * sizes.channels
    columns = sizes.outputs * sizes.upsampling**2
    width = target.current().panel_width(torch.float32)
    panels = memory.empty(ceil_div(columns, width) * depth * width, torch.float32)
    _pack(streaming_plan("row", depth, columns, platform), matrix, depth, columns, panels)
    plan = cpu_plan.for_pixels(platform, sizes)
    is_pointwise = (depth, sizes.stride_y, sizes.stride_x, sizes.padding_y, sizes.padding_x) == (
        sizes.channels,
        1,
        1,
        0,
        0,
    )
    windows = scratch_matrix(plan.tile, 0 if is_pointwise else depth, torch.float32)
    sums = scratch_matrix(plan.tile, _COLUMNS_AT_A_TIME, torch.float32)
    _convolve(plan, sizes, pixels, panels, epilogue, is_pointwise, windows, sums)


def _as_pixels(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).contiguous()


@kernel
def _pack(share: Share, matrix: Buffer, depth: int, columns: int, panels: Buffer) -> None:
    for step in range(share.start, share.stop):
        pack_row(matrix + step * columns, step, depth, columns, panels)


@inline
def _copy_window(sizes: Sizes, pixels: Buffer, place: int, window: Buffer) -> None:
    """(kh, kw, C) values for one of the (N, out_height, out_width) places, with zeros beyond the image."""
    line, out_x = divmod(place, sizes.out_width)
    image, out_y = divmod(line, sizes.out_height)
    channels = sizes.channels
    left = out_x * sizes.stride_x - sizes.padding_x
    is_one_run = sizes.dilation_x == 1 and 0 <= left <= sizes.width - sizes.kernel_width
    for tap_y in range(sizes.kernel_height):
        y = out_y * sizes.stride_y - sizes.padding_y + tap_y * sizes.dilation_y
        row = pixels + (image * sizes.height + y) * sizes.width * channels
        taps = window + tap_y * sizes.kernel_width * channels
        if is_one_run and 0 <= y < sizes.height:
            copy_row(row + left * channels, taps, sizes.kernel_width * channels)
            continue
        for tap_x in range(sizes.kernel_width):
            x = left + tap_x * sizes.dilation_x
            if 0 <= y < sizes.height and 0 <= x < sizes.width:
                copy_row(row + x * channels, taps + tap_x * channels, channels)
            else:
                fill_row(taps + tap_x * channels, 0.0, channels)


@inline
def _finish_columns(
    sizes: Sizes, epilogue: Epilogue, first: int, count: int, start: int, stop: int, sums: Matrix
) -> None:
    """For `count` places from `first`. Columns `start` to `stop` are among a place's (upsampling², Cout)."""
    scale = sizes.upsampling
    column = start
    while column < stop:
        phase, channel = divmod(column, sizes.outputs)
        phase_y, phase_x = divmod(phase, scale)
        run = min(stop - column, sizes.outputs - channel)
        line, x = divmod(first, sizes.out_width)
        for row in range(count):
            pixel = ((line * scale + phase_y) * sizes.out_width + x) * scale + phase_x
            at = pixel * sizes.outputs + channel
            source = sums.data + (row * sums.pitch + column - start)
            for lane in range(0, run, lanes(source)):
                finish(epilogue, load(source, lane), at + lane, channel + lane, run - lane)
            x += 1
            if x == sizes.out_width:
                x = 0
                line += 1
        column += run


@kernel
def _convolve(
    share: Share,
    sizes: Sizes,
    pixels: Buffer,
    panels: Buffer,
    epilogue: Epilogue,
    is_pointwise: bool,
    windows: Matrix,
    sums: Matrix,
) -> None:
    """From (N, H, W, C) `pixels` and the packed (kh·kw·C, columns) weight. A 1×1 window is read where it lies."""
    depth = sizes.kernel_height * sizes.kernel_width * sizes.channels
    columns = sizes.outputs * sizes.upsampling * sizes.upsampling
    width = panel_width(panels)
    for first in range(share.start, share.stop, share.tile):
        count = min(share.tile, share.stop - first)
        rows = Matrix(pixels + first * depth, depth)
        if not is_pointwise:
            rows = windows
            for row in range(count):
                _copy_window(sizes, pixels, first + row, windows.data + row * windows.pitch)
        for start in range(0, columns, _COLUMNS_AT_A_TIME):
            stop = min(columns, start + _COLUMNS_AT_A_TIME)
            for step in range(0, depth, _DEPTH_AT_A_TIME):
                left = Left(rows.data + step, row_stride=rows.pitch, depth_stride=1)
                right = panels + (start * depth + step * width)
                steps = min(_DEPTH_AT_A_TIME, depth - step)
                multiply(left, right, depth * width, sums, count, steps, stop - start, CONTINUE if step else OVERWRITE)
            _finish_columns(sizes, epilogue, first, count, start, stop, sums)
