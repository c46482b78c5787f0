"""3×3 max pooling with stride 2 and padding 1.

A block is (PLACES, LANES) outputs. In channels-last images a place is a pixel, and lanes are its channels. In planes a
place is a strip of an output row, and lanes are its pixels. Either way a thread reads whole vectors.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.tensors import dense_image, is_channels_last
from driveops.gpu.kernel import aligned, kernel, load_f32, program, split
from driveops.ops.pooling import gpu_plan
from driveops.ops.pooling.plan import Sizes, measure


def max_pool2d(output: Tensor, x: Tensor) -> None:
    channels_last = is_channels_last(x)
    sizes = measure(x.shape, channels_last)
    plan = gpu_plan.for_sizes(platform_of(x.device), sizes, x.itemsize)
    _pool(plan, sizes, dense_image(x, channels_last), output, None)


def max_pool2d_backward(gradients: list[Tensor], grad: Tensor, x: Tensor, needed: list[bool]) -> None:
    """The winners take a byte an output. Finding each again for the four pixels that need it costs far more."""
    if not gradients:
        return
    channels_last = is_channels_last(x)
    sizes = measure(x.shape, channels_last)
    plan = gpu_plan.for_sizes(platform_of(x.device), sizes, x.itemsize)
    x, grad, grad_x = (dense_image(each, channels_last) for each in (x, grad, gradients[0]))
    winners = torch.empty_like(grad, dtype=torch.int8)
    _pool(plan, sizes, x, None, winners)
    _route(plan, sizes, winners, grad, grad_x)
    if grad_x is not gradients[0]:
        gradients[0].copy_(grad_x)


class _Block(NamedTuple):
    """Where a program's outputs lie."""

    at: tl.tensor  # Their offsets.
    wanted: tl.tensor
    row: tl.tensor  # Of the windows' centres.
    column: tl.tensor  # Of the outputs.
    first: tl.tensor  # The offset of the first lane's centre.
    first_column: tl.tensor
    exists: tl.tensor  # Whether a place does.
    width: tl.tensor
    out_width: tl.tensor


@kernel
def _pool(
    s: Sizes,
    x: tl.tensor,
    output: tl.tensor,
    winners: tl.tensor,
    PLACES: tl.constexpr,
    LANES: tl.constexpr,
    STEP: tl.constexpr,
    PLANES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Gives the values, or else the winning taps, from 0 to 8. The first of equals wins, and the last NaN."""
    b = _locate(s, PLACES, LANES, STEP, PLANES, INDEX)
    best = tl.full((PLACES, LANES), float("-inf"), tl.float32)
    winner = tl.broadcast_to(tl.where(b.row > 0, 0, 3) + tl.where(b.column > 0, 0, 1), (PLACES, LANES))
    for down in tl.static_range(3):
        taps = _read_row(s, b, x, down - 1, PLANES)
        for across in tl.static_range(3):
            if winners is not None:
                winner = tl.where((taps[across] > best) | (taps[across] != taps[across]), 3 * down + across, winner)
            best = tl.maximum(best, taps[across], propagate_nan=tl.PropagateNan.ALL)
    if winners is None:
        tl.store(output + b.at, best, mask=b.wanted)
    else:
        tl.store(winners + b.at, winner, mask=b.wanted)


@kernel
def _route(
    s: Sizes,
    winners: tl.tensor,
    grad: tl.tensor,
    grad_x: tl.tensor,
    PLACES: tl.constexpr,
    LANES: tl.constexpr,
    STEP: tl.constexpr,
    PLANES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """An output pixel owns the 2×2 input pixels that start at its centre; they collect from the windows over them."""
    b = _locate(s, PLACES, LANES, STEP, PLANES, INDEX)
    tap, right_tap = _read_pair(s, b, winners, 0, PLANES)
    low_tap, corner_tap = _read_pair(s, b, winners, 1, PLANES)
    own, right = _read_pair(s, b, grad, 0, PLANES)
    low, corner = _read_pair(s, b, grad, 1, PLANES)
    _write_row(s, b, grad_x, 0, _won(tap, 4, own), _won(tap, 5, own) + _won(right_tap, 3, right), PLANES)
    last = _won(tap, 8, own) + _won(right_tap, 6, right) + _won(low_tap, 2, low) + _won(corner_tap, 0, corner)
    _write_row(s, b, grad_x, 1, _won(tap, 7, own) + _won(low_tap, 1, low), last, PLANES)


@triton.jit
def _won(winner: tl.tensor, TAP: tl.constexpr, grad: tl.tensor) -> tl.tensor:
    return tl.where(winner == TAP, grad.to(tl.float32), 0.0)


@triton.jit
def _locate(
    s: Sizes, PLACES: tl.constexpr, LANES: tl.constexpr, STEP: tl.constexpr, PLANES: tl.constexpr, INDEX: tl.constexpr
) -> _Block:
    """STEP divides the length of the innermost axis."""
    lane, places = tl.arange(0, LANES)[None, :], tl.arange(0, PLACES)[:, None]
    if PLANES:
        width, out_width = aligned(s.width, STEP), aligned(s.out_width, (STEP + 1) // 2)
        line, strip = split(program(INDEX) * PLACES + places, tl.cdiv(out_width, LANES))
        image, row = split(line, s.out_height)
        first_column, exists = strip * LANES, image < s.images
        column, first = first_column + lane, (image * s.height + 2 * row) * width + 2 * first_column
        at, wanted = line * out_width + column, exists & (column < out_width)
    else:
        width, out_width, channels = s.width, s.out_width, aligned(s.channels, STEP)
        pixel_block, channel_block = split(program(INDEX), tl.cdiv(channels, LANES))
        pixel, channel = pixel_block * PLACES + places, channel_block * LANES + lane
        line, column = split(pixel, out_width)
        image, row = split(line, s.out_height)
        first_column, exists = column, image < s.images
        first = ((image * s.height + 2 * row) * width + 2 * column) * channels + channel
        at, wanted = pixel * channels + channel, exists & (channel < channels)
    return _Block(at, wanted, 2 * row, column, first, first_column, exists, width, out_width)


@triton.jit
def _read_row(s: Sizes, b: _Block, x: tl.tensor, DOWN: tl.constexpr, PLANES: tl.constexpr) -> tl.tuple:
    """The left, centre and right taps in one row of the windows; −inf beyond the edges."""
    on_image = (b.row + DOWN >= 0) & (b.row + DOWN < s.height)
    start = x + b.first + DOWN * b.width * s.channels
    if PLANES:
        lane = tl.arange(0, 2 * b.at.shape[1])[None, :]
        both = _load_tap(start + lane, b.exists & on_image & (2 * b.first_column + lane < b.width))
        centre, right = tl.split(tl.reshape(both, (b.at.shape[0], b.at.shape[1], 2)))
        left = _shift_right(right, _load_tap(start - 1, b.exists & on_image & (b.first_column > 0)))
    else:
        left = _load_tap(start - s.channels, b.wanted & on_image & (b.column > 0))
        centre = _load_tap(start, b.wanted & on_image)
        right = _load_tap(start + s.channels, b.wanted & on_image & (2 * b.column + 1 < b.width))
    return left, centre, right


@triton.jit
def _load_tap(pointers: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask=wanted, other=float("-inf")).to(tl.float32)


@triton.jit
def _read_pair(s: Sizes, b: _Block, outputs: tl.tensor, DOWN: tl.constexpr, PLANES: tl.constexpr) -> tl.tuple:
    """What the windows DOWN rows below ours have, and their right neighbours; 0 beyond the edges."""
    wanted, start = b.wanted & (b.row + 2 * DOWN < s.height), outputs + b.at + DOWN * b.out_width * s.channels
    return load_f32(start, wanted), load_f32(start + s.channels, wanted & (b.column + 1 < b.out_width))


@triton.jit
def _write_row(
    s: Sizes,
    b: _Block,
    grad_x: tl.tensor,
    DOWN: tl.constexpr,
    centre: tl.tensor,
    right: tl.tensor,
    PLANES: tl.constexpr,
) -> None:
    on_image, start = b.row + DOWN < s.height, grad_x + b.first + DOWN * b.width * s.channels
    if PLANES:
        lane = tl.arange(0, 2 * b.at.shape[1])[None, :]
        wanted = b.exists & on_image & (2 * b.first_column + lane < b.width)
        tl.store(start + lane, tl.interleave(centre, right), mask=wanted)
    else:
        tl.store(start, centre, mask=b.wanted & on_image)
        tl.store(start + s.channels, right, mask=b.wanted & on_image & (2 * b.column + 1 < b.width))


@triton.jit
def _shift_right(lanes: tl.tensor, incoming: tl.tensor) -> tl.tensor:
    """The column `incoming`, then all but the last lane. Splits and joins only rename a thread's registers."""
    if lanes.shape[1] == 1:
        shifted = incoming
    else:
        even, odd = tl.split(tl.reshape(lanes, (lanes.shape[0], lanes.shape[1] // 2, 2)))
        shifted = tl.interleave(_shift_right(odd, incoming), even)
    return shifted
