"""Scattering without atomics: terms are sorted by the row that they go to, and each row then collects its own.

The sort is stable, so every sum has one order. No step reads a value on the host.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Entries(NamedTuple):
    """The terms of a scatter, which a kernel lists instead of adding them."""

    keys: Tensor  # The row of each entry. One that no kernel fills in goes to no row.
    factors: Tensor  # f32


def blank_entries(count: int, rows: int, device: torch.device) -> Entries:
    keys = torch.full((count,), rows, dtype=_key_dtype(rows), device=device)
    return Entries(keys, torch.empty(count, dtype=torch.float32, device=device))


def sort_by_row(keys: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """`order` and `starts`: the entries of row r are ``order[starts[r] : starts[r + 1]]``."""
    dtype = _key_dtype(rows)
    if keys.dtype is torch.int64 and dtype is torch.int32:
        keys = keys.clamp(-1, rows)  # A key that is out of range must not wrap into it.
    keys, order = keys.to(dtype).sort(stable=True)
    return order, torch.searchsorted(keys, torch.arange(rows + 1, dtype=keys.dtype, device=keys.device))


def _key_dtype(rows: int) -> torch.dtype:
    """int32 where it will do, since a radix sort then takes half the passes."""
    return torch.int32 if rows < 2**31 - 1 else torch.int64


@triton.jit
def find_lists(starts: tl.tensor, row: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Where each row's entries start in the sorted order, how many it has, and the most that any of the rows has."""
    start = tl.load(starts + row, mask=wanted, other=0).to(row.dtype)
    length = tl.load(starts + row + 1, mask=wanted, other=0).to(row.dtype) - start
    return start, length, tl.max(length)
