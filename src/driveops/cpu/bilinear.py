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
def locate(y: float, x: float) -> Cell:
    top, left = floor(y), floor(x)
    return Cell(truncate(top), truncate(left), y - top, x - left)


@inline
def corner_weights(cell: Cell, scale: float) -> Weights:
    one = cast(scale, 1)
    upper, lower = (one - cell.down) * scale, cell.down * scale
    return upper * (one - cell.across), upper * cell.across, lower * (one - cell.across), lower * cell.across


@inline
def corner_rows(image: Buffer, width: int, channels: int, cell: Cell, window: Region, spare: Buffer) -> Corners:
    """The four corners' rows in a (H, W, channels) image; `spare` for a corner outside the window."""
    first = image + (cell.top * width + cell.left) * channels
    below = first + width * channels
    top, bottom = window.top <= cell.top < window.bottom, window.top <= cell.top + 1 < window.bottom
    left, right = window.left <= cell.left < window.right, window.left <= cell.left + 1 < window.right
    return (
        first if top & left else spare,
        first + channels if top & right else spare,
        below if bottom & left else spare,
        below + channels if bottom & right else spare,
    )


@inline
def blend(corners: Corners, weights: Weights, channel: int, count: int) -> Vector:
    """One vector of the sample's channels."""
    if count >= lanes(corners[0]):
        a, b = load(corners[0], channel), load(corners[1], channel)
        c, d = load(corners[2], channel), load(corners[3], channel)
    else:
        a, b = load(corners[0], channel, count), load(corners[1], channel, count)
        c, d = load(corners[2], channel, count), load(corners[3], channel, count)
    return fma(b, weights[1], a * weights[0]) + fma(d, weights[3], c * weights[2])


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
def derivatives(corners: Corners, cell: Cell, grad: Buffer, start: int, stop: int) -> tuple[float, Vector, Vector]:
    """Σ grad·sample over some channels, and, still spread over lanes, its derivatives by y and by x."""
    a = b = c = d = splat(grad, 0.0)
    whole_stop = stop - (stop - start) % lanes(grad)
    for i in range(start, whole_stop, lanes(grad)):
        g = load(grad, i)
        a, b = fma(load(corners[0], i), g, a), fma(load(corners[1], i), g, b)
        c, d = fma(load(corners[2], i), g, c), fma(load(corners[3], i), g, d)
    if whole_stop < stop:
        i, tail = whole_stop, stop - whole_stop
        g = load(grad, i, tail)
        a, b = fma(load(corners[0], i, tail), g, a), fma(load(corners[1], i, tail), g, b)
        c, d = fma(load(corners[2], i, tail), g, c), fma(load(corners[3], i, tail), g, d)
    up, back = cast(grad, 1) - cell.down, cast(grad, 1) - cell.across
    upper, lower = fma(b, cell.across, a * back), fma(d, cell.across, c * back)
    return sum_lanes(fma(lower, cell.down, upper * up)), lower - upper, fma(d - c, cell.down, (b - a) * up)


@inline
def spread_gradient(corners: Corners, weights: Weights, grad: Buffer, width: int) -> None:
    """Adds a sample's gradient to its corners."""
    whole = width - width % lanes(grad)
    for i in range(0, whole, lanes(grad)):
        g = load(grad, i)
        a, b, c, d = load(corners[0], i), load(corners[1], i), load(corners[2], i), load(corners[3], i)
        store(corners[0], i, fma(g, weights[0], a))
        store(corners[1], i, fma(g, weights[1], b))
        store(corners[2], i, fma(g, weights[2], c))
        store(corners[3], i, fma(g, weights[3], d))
    if whole < width:
        tail = width - whole
        g = load(grad, whole, tail)
        for corner in range(4):
            store(corners[corner], whole, fma(g, weights[corner], load(corners[corner], whole, tail)), tail)
