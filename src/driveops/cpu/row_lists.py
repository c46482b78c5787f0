"""Listing entries by the row that they go to, so that each row can have one owner."""

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.plan import SERIAL
from driveops.cpu import layout
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer


def sort_by_row(keys: Tensor, rows: int, order: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`order` and `starts`: the entries of row r are ``order[starts[r] : starts[r + 1]]``, in rising order.

    Those whose key is out of range are one more list, at the end. Given an `order`, it fills that one.
    """
    if order is None:
        order = memory.empty(len(keys), torch.int64)
    starts = layout.zero(memory.empty(rows + 3, torch.int64))  # `rows` + 1 lists, whose counts go two places on.
    _counting_sort(SERIAL, layout.dense(keys, torch.int64), len(keys), rows, order, starts)
    return order, starts


@kernel
def _counting_sort(share: Share, keys: Buffer, count: int, rows: int, order: Buffer, starts: Buffer) -> None:
    """Writes the (count,) order of a stable sort by key, and where each row's entries start. `starts` begins as zeros.

    Row r is counted in ``starts[r + 2]``, so that after the running sum ``starts[r + 1]`` is where r begins. That is
    then the cursor for r's entries, and ends where r + 1 begins, as it should. No second array is needed.
    """
    for entry in range(count):
        starts[_row_of(keys[entry], rows) + 2] += 1
    for row in range(2, rows + 3):
        starts[row] += starts[row - 1]
    for entry in range(count):
        cursor = _row_of(keys[entry], rows) + 1
        order[starts[cursor]] = entry
        starts[cursor] += 1


@inline
def _row_of(key: int, rows: int) -> int:
    return key if 0 <= key < rows else rows
