"""A convolution as a matrix product: the windows of a tile of pixels are laid out as rows and multiplied at once."""

import math

import torch
from torch import Tensor

from driveops.core import settings
from driveops.cpu.bilinear import zero_row
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.matmul import OVERWRITE, Left, Matrix, can_read_in_place, multiply_in_place, scratch_matrix
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, lanes, load
from driveops.ops._shared.packed_weights import packed
from driveops.ops.dense_conv import cpu_winograd
from driveops.ops.dense_conv import plan as cpu_plan
from driveops.ops.dense_conv.cpu_epilogue import Epilogue, finish
from driveops.ops.dense_conv.geometry import Sizes, matrix_axes, measure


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
    matrix = _as_matrix(weight, transposed)
    bias = zero_row(sizes.outputs, torch.float32) if bias is None else bias.contiguous()
    epilogue = Epilogue(output, bias, output if residual is None else _as_pixels(residual), residual is not None, relu)
    if cpu_plan.uses_patches(sizes):
        cpu_winograd.convolve(sizes, pixels, matrix, epilogue)
        return

    plan = cpu_plan.for_pixels(settings.current_platform(), sizes)
    depth = sizes.kernel_height * sizes.kernel_width * sizes.channels
    windows = scratch_matrix(plan.tile, 0 if sizes.is_pointwise else depth, torch.float32)
    sums = scratch_matrix(plan.tile, sizes.outputs * sizes.upsampling**2, torch.float32)
    _convolve(plan, sizes, pixels, matrix, epilogue, sizes.is_pointwise, windows, sums)


def _as_matrix(weight: Tensor, transposed: bool) -> Matrix:
    """(kh·kw·C, Cout), or if transposed (C, kh·kw·Cout). A weight from `laid_out` is not copied."""
    row_axes, column_axes = matrix_axes(transposed)
    rows = math.prod(weight.shape[axis] for axis in row_axes)
    matrix = weight.permute(*row_axes, *column_axes).reshape(rows, -1)
    if not can_read_in_place(matrix):
        matrix = packed(matrix, row_axes=(0,), column_axes=(1,))
    return Matrix(matrix, matrix.stride(0))


def _as_pixels(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).contiguous()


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
def _finish_place(sizes: Sizes, epilogue: Epilogue, place: int, sums: Buffer) -> None:
    """From its (upsampling, upsampling, Cout) sums."""
    scale = sizes.upsampling
    outputs = sizes.outputs
    line, x = divmod(place, sizes.out_width)
    for phase_y in range(scale):
        for phase_x in range(scale):
            pixel = ((line * scale + phase_y) * sizes.out_width + x) * scale + phase_x
            source = sums + (phase_y * scale + phase_x) * outputs
            for channel in range(0, outputs, lanes(sums)):
                finish(epilogue, load(source, channel), pixel * outputs + channel, channel, outputs - channel)


@kernel
def _convolve(
    share: Share,
    sizes: Sizes,
    pixels: Buffer,
    weight: Matrix,
    epilogue: Epilogue,
    is_pointwise: bool,
    windows: Matrix,
    sums: Matrix,
) -> None:
    """From (N, H, W, C) `pixels` and the (kh·kw·C, columns) weight. A 1×1 window is read where it lies."""
    depth = sizes.kernel_height * sizes.kernel_width * sizes.channels
    columns = sizes.outputs * sizes.upsampling * sizes.upsampling
    for first in range(share.start, share.stop, share.tile):
        count = min(share.tile, share.stop - first)
        rows = Matrix(pixels + first * depth, depth)
        if not is_pointwise:
            rows = windows
            for row in range(count):
                _copy_window(sizes, pixels, first + row, windows.data + row * windows.pitch)
        left = Left(rows.data, row_stride=rows.pitch, depth_stride=1)
        multiply_in_place(left, weight, sums, count, depth, columns, OVERWRITE)
        for row in range(count):
            _finish_place(sizes, epilogue, first + row, sums.data + row * sums.pitch)
