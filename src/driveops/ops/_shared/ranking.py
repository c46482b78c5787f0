"""Choosing among all pairs in plain PyTorch, a few rows at a time."""

import torch
from torch import Tensor

_PAIRS_AT_A_TIME = 1 << 22


def row_chunks(start: int, stop: int, columns: int) -> list[slice]:
    """The rows from `start` to `stop` of a matrix of pairs, in slices that are small enough to work on at once."""
    step = max(1, _PAIRS_AT_A_TIME // max(1, columns))
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def first_hits(hits: Tensor, slots: int) -> Tensor:
    """The columns of each row's first `slots` true flags, filled out with −1."""
    ranks = torch.arange(1, slots + 1, device=hits.device).repeat(len(hits), 1)
    columns = torch.searchsorted(hits.cumsum(dim=1), ranks)  # The n-th hit is where the running count reaches n.
    return columns.where(columns < hits.shape[1], -1)
