"""Layers on cells that repeat, for the libraries that allow it. `SparseTensor` does not.

A table must not have a row twice in a column, or its gradient would miss terms. So it is made for the distinct cells.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.ops._shared.reduction.op import REDUCE
from driveops.ops.sparse import maps
from driveops.ops.sparse.convolution import convolve
from driveops.ops.sparse.window import Triple


class Repeats(NamedTuple):
    """How N rows lie on M distinct cells, their sites."""

    sites: Tensor  # (N,) int64: that of each row.
    first_rows: Tensor  # (M,) int32: that of each site.

    def merge(self, features: Tensor, reduce: str) -> Tensor:
        """From (N, C) to (M, C)."""
        return REDUCE.call(features, self.sites, len(self.first_rows), reduce)

    def spread(self, features: Tensor) -> Tensor:
        """From (M, C) to (N, C)."""
        return features.index_select(0, self.sites)

    def without_centre(self, table: Tensor) -> Tensor:
        """From the sites' (M, K) submanifold table, one that reads their first rows and has no centre tap."""
        rows = torch.where(table >= 0, self.first_rows[table], -1)
        rows[:, table.shape[1] // 2] = -1
        return rows

    def convolve_submanifold(self, features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> Tensor:
        """With a table from `without_centre`. Each row reads itself at the centre of the (K, C, Cout) weight."""
        around = self.spread(convolve(features, weight, bias, table))
        return torch.addmm(around, features, weight[len(weight) // 2])


def find_repeats(cells: Tensor, sizes: Triple) -> tuple[Tensor, Repeats]:
    """The distinct ones of (N, 1 + D) cells, and how the rows lie on them."""
    distinct, sites = maps.DISTINCT_CELLS.call(cells, sizes)
    rows = torch.arange(len(cells), dtype=torch.int32, device=cells.device)
    first_rows = rows.new_full((len(distinct),), len(cells)).scatter_reduce_(0, sites, rows, "amin")
    return distinct, Repeats(sites, first_rows)
