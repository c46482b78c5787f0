"""Cells as 64-bit keys, and sorting them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import SERIAL, ceil_div, streaming_plan
from driveops.cpu.kernel import Scratch, Share, kernel
from driveops.cpu.vector import Buffer

MOST_AXES = 4
_DIGIT_BITS = 11  # The counts, and a cache line for each digit's run, stay in the L2 cache.


def to_keys(cells: Tensor, sizes: Sequence[int]) -> Tensor:
    """As `ops.cells.to_keys`, for at most MOST_AXES columns."""
    keys = memory.empty(len(cells), torch.int64)
    write_keys(keys, cells, range(len(sizes)), sizes)
    return keys


def write_keys(keys: Tensor, cells: Tensor, columns: Sequence[int], sizes: Sequence[int], outside: int = -1) -> None:
    """Of those columns, most significant first. A cell that is outside gets at least the grid's size."""
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))] + [0] * (MOST_AXES - len(sizes))
    offsets, outside = _padded([column * cells.stride(1) for column in columns]), max(outside, math.prod(sizes))
    plan = streaming_plan("cell", len(cells), 4, settings.current_platform())
    _pack(plan, cells, cells.stride(0), offsets, _padded(sizes), tuple(steps), outside, keys)


def enclosing_grid(cells: Tensor) -> list[int]:
    """The sizes of the smallest grid, of at least one cell, that holds every cell with no negative entry."""
    largest = memory.empty(MOST_AXES, torch.int64)
    _find_largest(SERIAL, cells, len(cells), cells.stride(0), _columns(cells), largest)
    return [each + 1 for each in largest.tolist()[: cells.shape[1]]]


def sort(keys: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Keys from 0 to `largest` in rising order, and where each came from. It is stable, and overwrites `keys`."""
    passes = max(1, ceil_div(largest.bit_length(), _DIGIT_BITS))
    bits = ceil_div(largest.bit_length(), passes)
    spare, order, spare_order = (memory.empty(len(keys), torch.int64) for _ in range(3))
    _radix_sort(SERIAL, keys, spare, order, spare_order, len(keys), passes, bits, Scratch(1 << bits, torch.int64))
    return keys, order


def _padded(values: Sequence[int]) -> tuple[int, ...]:
    """Kernels always read MOST_AXES columns, so that their loops unroll. The last real one stands in for the rest."""
    return (*values, *[values[-1]] * (MOST_AXES - len(values)))


def _columns(cells: Tensor) -> tuple[int, ...]:
    return _padded([axis * cells.stride(1) for axis in range(cells.shape[1])])


@kernel
def _find_largest(
    share: Share, cells: Buffer, rows: int, stride: int, columns: tuple[int, ...], largest: Buffer
) -> None:
    a = b = c = d = 0
    for row in range(rows):
        cell = cells + row * stride
        a, b = max(a, cell[columns[0]]), max(b, cell[columns[1]])
        c, d = max(c, cell[columns[2]]), max(d, cell[columns[3]])
    largest[0], largest[1], largest[2], largest[3] = a, b, c, d


@kernel
def _pack(
    share: Share,
    cells: Buffer,
    stride: int,
    columns: tuple[int, ...],
    sizes: tuple[int, ...],
    steps: tuple[int, ...],
    outside: int,
    keys: Buffer,
) -> None:
    for row in range(share.start, share.stop):
        key, signs = 0, 0
        for axis in range(MOST_AXES):
            value = cells[row * stride + columns[axis]]
            key, signs = key + value * steps[axis], signs | value | sizes[axis] - 1 - value
        keys[row] = key if signs >= 0 else outside


@kernel
def _radix_sort(
    share: Share,
    keys: Buffer,
    spare: Buffer,
    order: Buffer,
    spare_order: Buffer,
    count: int,
    passes: int,
    bits: int,
    places: Buffer,
) -> None:
    in_order = True
    for i in range(count):
        order[i], in_order = i, in_order & (keys[max(i - 1, 0)] <= keys[i])
    if in_order:
        return
    digits = 1 << bits
    for shift in range(0, passes * bits, bits):
        for digit in range(digits):
            places[digit] = 0
        for i in range(count):
            places[keys[i] >> shift & digits - 1] += 1
        total = 0
        for digit in range(digits):
            places[digit], total = total, total + places[digit]
        for i in range(count):
            key = keys[i]
            place = places[key >> shift & digits - 1]
            spare[place], spare_order[place], places[key >> shift & digits - 1] = key, order[i], place + 1
        keys, spare, order, spare_order = spare, keys, spare_order, order
    for i in range(count if passes % 2 else 0):  # Back into the caller's buffers.
        spare[i], spare_order[i] = keys[i], order[i]
