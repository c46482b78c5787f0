"""Cells as 64-bit keys, and sorting them. A cell's key is its position in the grid, flattened in row-major order."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import SERIAL, ceil_div, streaming_plan
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.vector import Buffer

MOST_AXES = 4
_WORK_PER_CELL = 4
_DIGIT_BITS = 11  # The counts, and a cache line for each digit's run, stay in the L2 cache.


class SortingRoom(NamedTuple):
    """What `sort_in_place` needs besides the keys and their order."""

    spare_keys: Buffer
    spare_order: Buffer
    buckets: Buffer
    passes: int
    digit_bits: int


def to_keys(cells: Tensor, sizes: Sequence[int]) -> Tensor:
    """As `ops._shared.cells.to_keys`, for at most MOST_AXES columns."""
    keys = memory.empty(len(cells), torch.int64)
    write_keys(keys, cells, range(len(sizes)), sizes)
    return keys


def write_keys(keys: Tensor, cells: Tensor, columns: Sequence[int], sizes: Sequence[int], outside: int = -1) -> None:
    """Fills (N,) `keys` from those columns of (N, D) `cells`, the most significant first.

    A cell that is not in the grid gets the key `outside`, or the grid's number of cells if that is larger.
    """
    key_strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    key_strides += [0] * (MOST_AXES - len(sizes))  # The padding adds nothing to a key.
    outside = max(outside, math.prod(sizes))
    row_stride, offsets = _layout(cells, columns)
    plan = streaming_plan("cell", len(cells), _WORK_PER_CELL, settings.current_platform())
    _pack(plan, cells, row_stride, offsets, _padded(sizes), tuple(key_strides), outside, keys)


def sort(keys: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """Keys from 0 to `largest` in rising order, and where each came from. It is stable, and overwrites `keys`."""
    count = len(keys)
    order = memory.empty(count, torch.int64)
    _sort(SERIAL, keys, order, count, sorting_room(count, largest))
    return keys, order


def sorting_room(count: int, largest: int) -> SortingRoom:
    """For a serial kernel to sort at most `count` keys from 0 to `largest`."""
    passes = max(1, ceil_div(largest.bit_length(), _DIGIT_BITS))
    digit_bits = ceil_div(largest.bit_length(), passes)
    spare: Any = Scratch(count, torch.int64)
    buckets: Any = Scratch(1 << digit_bits, torch.int64)
    return SortingRoom(spare, spare, buckets, passes, digit_bits)


def _padded(values: Sequence[int]) -> tuple[int, ...]:
    """Kernels always read MOST_AXES columns, so that their loops unroll. The last real one stands in for the rest."""
    return (*values, *[values[-1]] * (MOST_AXES - len(values)))


def _layout(cells: Tensor, columns: Sequence[int]) -> tuple[int, tuple[int, ...]]:
    """The stride between rows, and where in a row each of `columns` lies."""
    row_stride, column_stride = cells.stride()
    return row_stride, _padded([column * column_stride for column in columns])


@inline
def _negative_if_outside(position: int, size: int) -> int:
    """Negative unless 0 ≤ position < size. An OR keeps any sign bit, so one comparison can test several axes."""
    return position | (size - 1 - position)


@kernel
def _pack(
    share: Share,
    cells: Buffer,
    row_stride: int,
    offsets: tuple[int, ...],
    sizes: tuple[int, ...],
    key_strides: tuple[int, ...],
    outside: int,
    keys: Buffer,
) -> None:
    """Writes the key of each of the share's cells, or `outside` for one that is not in a grid of `sizes`."""
    for row in range(share.start, share.stop):
        key = 0
        bounds_test = 0
        for axis in range(MOST_AXES):
            position = cells[row * row_stride + offsets[axis]]
            key += position * key_strides[axis]
            bounds_test |= _negative_if_outside(position, sizes[axis])
        keys[row] = key if bounds_test >= 0 else outside


@inline
def _digit(key: int, shift: int, radix: int) -> int:
    """The digit that starts at bit `shift`. The radix is a power of two."""
    return (key >> shift) & (radix - 1)


@kernel
def _sort(share: Share, keys: Buffer, order: Buffer, count: int, room: SortingRoom) -> None:
    sort_in_place(keys, order, count, room)


@helper
def sort_in_place(keys: Buffer, order: Buffer, count: int, room: SortingRoom) -> None:
    """Sorts (count,) `keys` by one counting sort for each digit, the lowest first. `order` gets their old places."""
    spare_keys, spare_order, buckets, passes, digit_bits = room
    is_sorted = True
    for i in range(count):
        order[i] = i
        is_sorted &= keys[max(i - 1, 0)] <= keys[i]
    if is_sorted:
        return

    radix = 1 << digit_bits
    for shift in range(0, passes * digit_bits, digit_bits):
        # Count the keys that have each digit.
        for digit in range(radix):
            buckets[digit] = 0
        for i in range(count):
            buckets[_digit(keys[i], shift, radix)] += 1
        # Turn each count into the place where that digit's keys start.
        start = 0
        for digit in range(radix):
            bucket_size = buckets[digit]
            buckets[digit] = start
            start += bucket_size
        # Move each key to its digit's next place.
        for i in range(count):
            key = keys[i]
            came_from = order[i]
            digit = _digit(key, shift, radix)
            place = buckets[digit]
            spare_keys[place] = key
            spare_order[place] = came_from
            buckets[digit] = place + 1
        keys, spare_keys = spare_keys, keys
        order, spare_order = spare_order, order

    if passes % 2:  # After an odd number of swaps, the caller's buffers are the spare ones.
        for i in range(count):
            spare_keys[i] = keys[i]
            spare_order[i] = order[i]
