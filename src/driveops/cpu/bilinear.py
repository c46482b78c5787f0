"""Bilinear sampling of channels-last maps, with zeros beyond the edges, and its derivatives.

A sample at (y, x) is live when −1 < y < H and −1 < x < W. Callers skip dead samples. A corner that is off the map is
redirected to a spare row instead of being weighted by zero, so the loops have no edge cases and no NaN can leak in.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.cpu.kernel import inline
from driveops.cpu.vector import Buffer, Vector, cast, floor, fma, lanes, load, splat, store, sum_lanes, truncate


class Cell(NamedTuple):
    """The top-left corner of a live sample, from (−1, −1) on, and how far past it the sample lies."""

    top: int
    left: int
    down: float
    across: float


class Region(NamedTuple):
    """A rectangle of pixels; the stops are exclusive."""

    top: int
    bottom: int
    left: int
    right: int


# Top left, top right, bottom left, bottom right.
Corners = tuple[Buffer, Buffer, Buffer, Buffer]
Weights = tuple[float, float, float, float]


def zero_row(width: int, dtype: torch.dtype) -> Tensor:
    """The spare row for reading."""
    return torch.zeros(width, dtype=dtype, device="cpu")


@inline
def is_live(y: float, x: float, height: int, width: int) -> bool:
    """False for NaN. Only a live coordinate is safe to turn into an integer."""
    return (y > cast(y, -1)) & (y < cast(y, height)) & (x > cast(x, -1)) & (x < cast(x, width))


@inline
def are_live(y: Vector, x: Vector, height: Vector, width: Vector) -> Vector:
    return (y > -1) & (y < height) & (x > -1) & (x < width)


@inline
def locate(y: float, x: float) -> Cell:
    top = floor(y)
    left = floor(x)
    return Cell(truncate(top), truncate(left), down=y - top, across=x - left)


@inline
def corner_weights(cell: Cell, scale: float) -> Weights:
    """The four bilinear weights, times `scale`."""
    one = cast(scale, 1)
    upper = (one - cell.down) * scale
    lower = cell.down * scale
    return upper * (one - cell.across), upper * cell.across, lower * (one - cell.across), lower * cell.across


@inline
def corner_rows(image: Buffer, width: int, channels: int, cell: Cell, region: Region, spare: Buffer) -> Corners:
    """The four corners' rows in a (H, W, channels) image; `spare` for a corner outside the region."""
    first = image + (cell.top * width + cell.left) * channels
    below = first + width * channels
    has_top = region.top <= cell.top < region.bottom
    has_bottom = region.top <= cell.top + 1 < region.bottom
    has_left = region.left <= cell.left < region.right
    has_right = region.left <= cell.left + 1 < region.right
    return (
        first if has_top & has_left else spare,
        first + channels if has_top & has_right else spare,
        below if has_bottom & has_left else spare,
        below + channels if has_bottom & has_right else spare,
    )


@inline
def blend(corners: Corners, weights: Weights, channel: int, count: int) -> Vector:
    """One vector of the sample's channels, from `channel` on. At most `count` of them are read."""
    if count >= lanes(corners[0]):
        top_left = load(corners[0], channel)
        top_right = load(corners[1], channel)
        bottom_left = load(corners[2], channel)
        bottom_right = load(corners[3], channel)
    else:
        top_left = load(corners[0], channel, count)
        top_right = load(corners[1], channel, count)
        bottom_left = load(corners[2], channel, count)
        bottom_right = load(corners[3], channel, count)
    upper = fma(top_right, weights[1], top_left * weights[0])
    lower = fma(bottom_right, weights[3], bottom_left * weights[2])
    return upper + lower


@inline
def blend_row(corners: Corners, weights: Weights, target: Buffer, width: int) -> None:
    """Writes `width` channels of a sample."""
    step = lanes(target)
    whole = width - width % step
    for channel in range(0, whole, step):
        store(target, channel, blend(corners, weights, channel, step))
    if whole < width:
        store(target, whole, blend(corners, weights, whole, width - whole), width - whole)


@inline
def corner_products(corners: Corners, grad: Buffer, start: int, stop: int) -> tuple[Vector, Vector, Vector, Vector]:
    """For each corner, Σ grad·corner over the channels `start` to `stop`, still spread over lanes."""
    top_left = top_right = bottom_left = bottom_right = splat(grad, 0.0)
    whole_stop = stop - (stop - start) % lanes(grad)
    for channel in range(start, whole_stop, lanes(grad)):
        incoming = load(grad, channel)
        top_left = fma(load(corners[0], channel), incoming, top_left)
        top_right = fma(load(corners[1], channel), incoming, top_right)
        bottom_left = fma(load(corners[2], channel), incoming, bottom_left)
        bottom_right = fma(load(corners[3], channel), incoming, bottom_right)
    if whole_stop < stop:
        tail = stop - whole_stop
        incoming = load(grad, whole_stop, tail)
        top_left = fma(load(corners[0], whole_stop, tail), incoming, top_left)
        top_right = fma(load(corners[1], whole_stop, tail), incoming, top_right)
        bottom_left = fma(load(corners[2], whole_stop, tail), incoming, bottom_left)
        bottom_right = fma(load(corners[3], whole_stop, tail), incoming, bottom_right)
    return top_left, top_right, bottom_left, bottom_right


@inline
def derivatives(corners: Corners, cell: Cell, grad: Buffer, start: int, stop: int) -> tuple[float, Vector, Vector]:
    """Σ grad·sample over the channels `start` to `stop` and, still spread over lanes, its derivatives by y and by x."""
    # A sample is linear in its corners, so Σ grad·corner is taken for each, and only those four sums are interpolated.
    top_left, top_right, bottom_left, bottom_right = corner_products(corners, grad, start, stop)
    top_weight = cast(grad, 1) - cell.down
    left_weight = cast(grad, 1) - cell.across
    upper = fma(top_right, cell.across, top_left * left_weight)
    lower = fma(bottom_right, cell.across, bottom_left * left_weight)
    total = sum_lanes(fma(lower, cell.down, upper * top_weight))
    by_y = lower - upper
    by_x = fma(bottom_right - bottom_left, cell.down, (top_right - top_left) * top_weight)
    return total, by_y, by_x


@inline
def spread_gradient(corners: Corners, weights: Weights, grad: Buffer, width: int) -> None:
    """Adds a sample's gradient to its corners."""
    whole = width - width % lanes(grad)
    for channel in range(0, whole, lanes(grad)):
        incoming = load(grad, channel)
        top_left = load(corners[0], channel)
        top_right = load(corners[1], channel)
        bottom_left = load(corners[2], channel)
        bottom_right = load(corners[3], channel)
        store(corners[0], channel, fma(incoming, weights[0], top_left))
        store(corners[1], channel, fma(incoming, weights[1], top_right))
        store(corners[2], channel, fma(incoming, weights[2], bottom_left))
        store(corners[3], channel, fma(incoming, weights[3], bottom_right))
    if whole < width:
        tail = width - whole
        incoming = load(grad, whole, tail)
        for corner in range(4):
            total = fma(incoming, weights[corner], load(corners[corner], whole, tail))
            store(corners[corner], whole, total, tail)
