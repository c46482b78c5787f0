"""Scattering without atomics: terms are sorted by the row that they go to, and each row then collects its own.

The sort is stable, so every sum has one order. No step reads a value on the host.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Entries(NamedTuple):
    keys: Tensor  # The row of each entry. One that no kernel fills in goes to no row.
    factors: Tensor  # f32


def blank_entries(count: int, rows: int, device: torch.device) -> Entries:
    keys = torch.full((count,), rows, dtype=torch.int32 if rows < 2**31 - 1 else torch.int64, device=device)
    return Entries(keys, torch.empty(count, dtype=torch.float32, device=device))


def sort_by_row(keys: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """`order` and `starts`: the entries of row r are ``order[starts[r] : starts[r + 1]]``."""
    if keys.dtype is torch.int64 and rows < 2**31 - 1:  # A radix sort takes half the passes.
        keys = keys.clamp(-1, rows).int()
    keys, order = keys.to(torch.int64 if rows >= 2**31 - 1 else torch.int32).sort(stable=True)
    return order, torch.searchsorted(keys, torch.arange(rows + 1, dtype=keys.dtype, device=keys.device))


@triton.jit
def find_lists(starts: tl.tensor, row: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Where each row's list starts, its length, and the greatest length."""
    start = tl.load(starts + row, mask=wanted, other=0).to(row.dtype)
    length = tl.load(starts + row + 1, mask=wanted, other=0).to(row.dtype) - start
    return start, length, tl.max(length)
