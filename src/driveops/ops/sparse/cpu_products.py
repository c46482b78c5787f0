"""The product of listed rows with one tap's matrix.

The matrix is cut into strips of columns, one to four vectors wide, and six rows of sums by one strip stay in registers.
A layer with few outputs takes a narrow strip, where the panel of `cpu.matmul` would be mostly padding. Every sum runs
through the channels in order, so its bits depend neither on the strip nor on the rows beside it.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.plan import cached, round_up
from driveops.cpu import layout, target
from driveops.cpu.kernel import helper, inline
from driveops.cpu.matmul import Matrix
from driveops.cpu.rows import prefetch_row
from driveops.cpu.vector import Buffer, Vector, deinterleave, fma, interleave, lanes, load, load_panel, store

_ROWS = 6
_AHEAD = 12  # Pairs between the one that is multiplied and the one that is fetched.

LoadStrip = Callable[[Buffer, int], Vector]


class Strips(NamedTuple):
    """A weight as (K, strips, C, width)."""

    data: Buffer
    width: int
    load: LoadStrip


def cut_into_strips(weight: Tensor, dtype: torch.dtype) -> Strips:
    """A contiguous (K, C, Cout) weight of that dtype is read in place if it is one strip wide."""
    outputs = weight.shape[2]
    width, load_strip = _choose_strip(outputs, dtype)
    if outputs % width:
        weight = torch.nn.functional.pad(weight, (0, -outputs % width))
    if outputs > width:
        weight = weight.unflatten(2, (-1, width)).transpose(1, 2)
    return Strips(layout.dense(weight, dtype), width, load_strip)  # type: ignore[arg-type]


@cached
def _choose_strip(outputs: int, dtype: torch.dtype) -> tuple[int, LoadStrip]:
    """The widest that needs no more padding than two vectors would. One vector leaves the multipliers partly idle."""
    vector = target.current().lanes(dtype)
    panel = target.current().panel_width(dtype)
    if outputs <= vector:
        return vector, _load_one
    if round_up(outputs, panel) <= round_up(outputs, 2 * vector):
        return panel, _load_panel
    return 2 * vector, _load_two


@inline
def _load_one(buffer: Buffer, index: int) -> Vector:
    return load(buffer, index)


@inline
def _load_two(buffer: Buffer, index: int) -> Vector:
    """As one wide vector. The two shuffles cancel, and the compiler drops them."""
    even, odd = deinterleave(load(buffer, index), load(buffer, index + lanes(buffer)))
    return interleave(even, odd)


@inline
def _load_panel(buffer: Buffer, index: int) -> Vector:
    return load_panel(buffer, index)


@helper
def multiply_listed(
    features: Matrix, rows: Buffer, weight: Strips, tap: int, sums: Matrix, sites: Buffer, count: int, outputs: int
) -> None:
    if count == 0:
        return
    channels = features.pitch
    width = weight.width
    strips = (outputs + width - 1) // width
    matrix = weight.data + tap * strips * channels * width
    for extra in range(count, count + _ROWS - 1):
        rows[extra] = rows[count - 1]
        sites[extra] = sites[count - 1]
    for first in range(0, count, _ROWS):
        for ahead in range(first + _AHEAD, min(count, first + _AHEAD + _ROWS)):
            prefetch_row(features.data + rows[ahead] * channels, channels)
        for strip in range(strips):
            into = Matrix(sums.data + strip * width, sums.pitch)
            right = Strips(matrix + strip * channels * width, width, weight.load)
            _add_block(features, rows + first, right, into, sites + first)


@inline
def _add_block(features: Matrix, rows: Buffer, strip: Strips, sums: Matrix, sites: Buffer) -> None:
    left0 = features.data + rows[0] * features.pitch
    left1 = features.data + rows[1] * features.pitch
    left2 = features.data + rows[2] * features.pitch
    left3 = features.data + rows[3] * features.pitch
    left4 = features.data + rows[4] * features.pitch
    left5 = features.data + rows[5] * features.pitch
    total0 = strip.load(sums.data, sites[0] * sums.pitch)
    total1 = strip.load(sums.data, sites[1] * sums.pitch)
    total2 = strip.load(sums.data, sites[2] * sums.pitch)
    total3 = strip.load(sums.data, sites[3] * sums.pitch)
    total4 = strip.load(sums.data, sites[4] * sums.pitch)
    total5 = strip.load(sums.data, sites[5] * sums.pitch)
    for channel in range(features.pitch):
        right = strip.load(strip.data, channel * strip.width)
        total0 = fma(right, left0[channel], total0)
        total1 = fma(right, left1[channel], total1)
        total2 = fma(right, left2[channel], total2)
        total3 = fma(right, left3[channel], total3)
        total4 = fma(right, left4[channel], total4)
        total5 = fma(right, left5[channel], total5)
    store(sums.data, sites[0] * sums.pitch, total0)
    store(sums.data, sites[1] * sums.pitch, total1)
    store(sums.data, sites[2] * sums.pitch, total2)
    store(sums.data, sites[3] * sums.pitch, total3)
    store(sums.data, sites[4] * sums.pitch, total4)
    store(sums.data, sites[5] * sums.pitch, total5)
