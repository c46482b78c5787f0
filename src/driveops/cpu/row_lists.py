"""Listing entries by the row that they go to, so that each row can have one owner."""

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.plan import SERIAL
from driveops.cpu import layout
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, clear


def sort_by_row(keys: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """`order` and `starts`: the entries of row r are ``order[starts[r] : starts[r + 1]]``, in rising order.

    Those whose key is out of range are one more list, at the end.
    """
    order = memory.empty(len(keys), torch.int64)
    starts = memory.empty(rows + 2, torch.int64)
    fill_lists(order, starts, keys, rows)
    return order, starts


def fill_lists(order: Tensor, starts: Tensor, keys: Tensor, rows: int) -> None:
    """As `sort_by_row`, into contiguous int64 tensors. `starts` may leave out where the last list ends."""
    _counting_sort(SERIAL, layout.dense(keys, torch.int64), len(keys), rows, order, starts, len(starts))


@kernel
def _counting_sort(
    share: Share, keys: Buffer, count: int, rows: int, order: Buffer, starts: Buffer, bounds: int
) -> None:
    """Writes the (count,) order of a stable sort by key, and the (bounds,) starts.

    The running sum of the counts is where each list ends. Each is filled from there backwards, which leaves its start.
    """
    clear(starts, bounds)
    for entry in range(count):
        starts[_row_of(keys[entry], rows)] += 1
    for row in range(1, bounds):
        starts[row] += starts[row - 1]
    for entry in range(count - 1, -1, -1):
        row = _row_of(keys[entry], rows)
        starts[row] -= 1
        order[starts[row]] = entry


@inline
def _row_of(key: int, rows: int) -> int:
    return key if 0 <= key < rows else rows
