"""3×3 max pooling with stride 2 and padding 1. Blocks are (output pixels, channels)."""

import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.tensors import dense_image, is_channels_last
from driveops.gpu.kernel import kernel, load_f32, program, split
from driveops.ops.pooling import gpu_plan
from driveops.ops.pooling.plan import Sizes, measure


def max_pool2d(output: Tensor, x: Tensor) -> None:
    channels_last, plan = is_channels_last(x), gpu_plan.max_pool2d(platform_of(x.device), x)
    _pool(plan, measure(x.shape, channels_last), dense_image(x, channels_last), output)


def max_pool2d_backward(gradients: list[Tensor], grad: Tensor, x: Tensor, needed: list[bool]) -> None:
    if not gradients:
        return
    channels_last, plan = is_channels_last(x), gpu_plan.max_pool2d(platform_of(x.device), x)
    x, grad, grad_x = (dense_image(each, channels_last) for each in (x, grad, gradients[0]))
    _route(plan, measure(x.shape, channels_last), x, grad, grad_x)
    if grad_x is not gradients[0]:
        gradients[0].copy_(grad_x)


@kernel
def _pool(
    s: Sizes, x: tl.tensor, output: tl.tensor, PIXELS: tl.constexpr, CHANNELS: tl.constexpr, INDEX: tl.constexpr
) -> None:
    at, centre, row, column, wanted = _place(s, PIXELS, CHANNELS, INDEX)
    best, _ = _winner(s, x + centre, row, column, wanted)
    tl.store(output + at, best, mask=wanted)


@kernel
def _route(
    s: Sizes,
    x: tl.tensor,
    grad: tl.tensor,
    grad_x: tl.tensor,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """An output pixel owns the 2×2 input pixels that start at its centre; they collect from the windows over them."""
    at, centre, row, column, wanted = _place(s, PIXELS, CHANNELS, INDEX)
    a, b, c, d = 0.0, 0.0, 0.0, 0.0
    for window in tl.static_range(4):
        down, right = window // 2, window % 2
        exists = wanted & (row + 2 * down < s.height) & (column + 2 * right < s.width)
        beside = x + centre + (2 * down * s.width + 2 * right) * s.channels
        _, tap = _winner(s, beside, row + 2 * down, column + 2 * right, exists)
        incoming = load_f32(grad + at + (down * s.out_width + right) * s.channels, exists)
        y, x_of_tap = tap // 3 - 1 + 2 * down, tap % 3 - 1 + 2 * right  # From our centre.
        a += tl.where((y == 0) & (x_of_tap == 0), incoming, 0.0)
        b += tl.where((y == 0) & (x_of_tap == 1), incoming, 0.0)
        c += tl.where((y == 1) & (x_of_tap == 0), incoming, 0.0)
        d += tl.where((y == 1) & (x_of_tap == 1), incoming, 0.0)
    two_rows, two_columns, into = row + 1 < s.height, column + 1 < s.width, grad_x + centre
    tl.store(into, a, mask=wanted)
    tl.store(into + s.channels, b, mask=wanted & two_columns)
    tl.store(into + s.width * s.channels, c, mask=wanted & two_rows)
    tl.store(into + (s.width + 1) * s.channels, d, mask=wanted & two_rows & two_columns)


@triton.jit
def _place(s: Sizes, PIXELS: tl.constexpr, CHANNELS: tl.constexpr, INDEX: tl.constexpr) -> tl.tuple:
    """This program's offsets in the output, and its windows' centres in the input: offsets, rows and columns."""
    pixel_block, channel_block = split(program(INDEX), tl.cdiv(s.channels, CHANNELS))
    pixel = pixel_block * PIXELS + tl.arange(0, PIXELS)[:, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    line, column = split(pixel, s.out_width)
    image, row = split(line, s.out_height)
    centre = ((image * s.height + 2 * row) * s.width + 2 * column) * s.channels + channel
    return pixel * s.channels + channel, centre, 2 * row, 2 * column, (image < s.images) & (channel < s.channels)


@triton.jit
def _winner(s: Sizes, centre: tl.tensor, row: tl.tensor, column: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """A window's largest value and its tap, from 0 to 8. As in torch, the first of equals wins, and the last NaN."""
    best = tl.full(wanted.shape, float("-inf"), tl.float32)
    winner = tl.broadcast_to(tl.where(row > 0, 0, 3) + tl.where(column > 0, 0, 1), wanted.shape)
    for tap in tl.static_range(9):
        y, x = row + (tap // 3 - 1), column + (tap % 3 - 1)
        exists = wanted & (y >= 0) & (y < s.height) & (x >= 0) & (x < s.width)
        value = load_f32(centre + ((tap // 3 - 1) * s.width + (tap % 3 - 1)) * s.channels, exists)
        beats = exists & ((value > best) | (value != value))
        best, winner = tl.where(beats, value, best), tl.where(beats, tap, winner)
    return best, winner
