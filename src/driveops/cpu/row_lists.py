"""Listing entries by the row that they go to, so that each row can have one owner."""

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.plan import SERIAL
from driveops.cpu import layout
from driveops.cpu.kernel import Share, kernel
from driveops.cpu.vector import Buffer


def sort_by_row(keys: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """`order` and `starts`: the entries of row r are ``order[starts[r] : starts[r + 1]]``, in rising order.

    Those whose key is out of range are one more list, at the end.
    """
    order, starts = memory.empty(len(keys), torch.int64), layout.zero(memory.empty(rows + 3, torch.int64))
    _counting_sort(SERIAL, layout.dense(keys, torch.int64), len(keys), rows, order, starts)
    return order, starts


@kernel
def _counting_sort(share: Share, keys: Buffer, count: int, rows: int, order: Buffer, starts: Buffer) -> None:
    """Counts land two places on. Filing the entries then moves each start back to one place on, as the next one's."""
    for entry in range(count):
        starts[(keys[entry] if 0 <= keys[entry] < rows else rows) + 2] += 1
    for row in range(2, rows + 3):
        starts[row] += starts[row - 1]
    for entry in range(count):
        after = (keys[entry] if 0 <= keys[entry] < rows else rows) + 1
        order[starts[after]] = entry
        starts[after] += 1
