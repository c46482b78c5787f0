"""Cells as 64-bit keys, and sorting them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import SERIAL, ceil_div, spread
from driveops.cpu.kernel import Scratch, Share, kernel
from driveops.cpu.vector import Buffer

_DIGIT_BITS = 11  # The counts, and a cache line for each digit's run, stay in the L2 cache.


def to_keys(cells: Tensor, sizes: Sequence[int]) -> Tensor:
    """As `ops.cells.to_keys`."""
    keys, plan = memory.empty(len(cells), torch.int64), spread("cell", len(cells), 8, settings.current_platform())
    _pack(plan, cells, *cells.stride(), torch.tensor(sizes, device="cpu"), len(sizes), math.prod(sizes), keys)
    return keys


def sort(keys: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Keys from 0 to `largest` in rising order, and where each came from. It is stable, and overwrites `keys`."""
    passes = max(1, ceil_div(largest.bit_length(), _DIGIT_BITS))
    bits = ceil_div(largest.bit_length(), passes)
    spare, order, spare_order = (memory.empty(len(keys), torch.int64) for _ in range(3))
    _radix_sort(SERIAL, keys, spare, order, spare_order, len(keys), passes, bits, Scratch(1 << bits, torch.int64))
    return keys, order


@kernel
def _pack(
    share: Share, cells: Buffer, row_stride: int, axis_stride: int, sizes: Buffer, axes: int, outside: int, keys: Buffer
) -> None:
    for row in range(share.start, share.stop):
        key, inside = 0, True
        for axis in range(axes):
            value = cells[row * row_stride + axis * axis_stride]
            key, inside = key * sizes[axis] + value, inside & (value >= 0) & (value < sizes[axis])
        keys[row] = key if inside else outside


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
