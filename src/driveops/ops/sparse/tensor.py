"""The sparse tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.torch_private import inlined_or_untraced
from driveops.ops._shared.recount import with_one_symbol
from driveops.ops._shared.reduction.grid import check_rows, to_grid
from driveops.ops.sparse import containers
from driveops.ops.sparse.sites import Origin as Origin  # Pickles name these two here.
from driveops.ops.sparse.sites import Sites as Sites
from driveops.ops.sparse.sites import narrowed


@containers.register
class SparseTensor:
    """Features at the active cells of a batch of 3-D grids.

    Tensors that come from one another share their neighbour maps, so each map is made once.

    Args:
        features: (N, C).
        cells: (N, 4) integers (batch, x, y, z), or (N, 3) for one grid. They are distinct, in any order, and copied.
        grid_size: Cells along x, y and z.
    """

    _features: Tensor
    _sites: Sites

    def __init__(self, features: Tensor, cells: Tensor, grid_size: Sequence[int], batch_size: int = 1) -> None:
        check_rows(features, cells)
        if cells.shape[1] not in (3, 4):
            raise ValueError(f"cells must have shape (N, 4) or (N, 3), got {tuple(cells.shape)}")
        sizes = (checks.integer("batch_size", batch_size, minimum=0), *checks.integers("grid_size", grid_size, 3, 1))
        features, cells = with_one_symbol(features, cells)
        cells = narrowed(cells)
        self._sites = Sites(cells if cells.shape[1] == 4 else torch.nn.functional.pad(cells, (1, 0)), sizes)
        self._features = features

    @property
    def features(self) -> Tensor:
        return self._features

    @property
    def cells(self) -> Tensor:
        """(N, 4) int32 (batch, x, y, z). It is a copy, so editing it changes no sparse tensor."""
        return self._sites.cells.clone()

    @property
    def grid_size(self) -> tuple[int, ...]:
        return self._sites.sizes[1:]

    @property
    def batch_size(self) -> int:
        return self._sites.sizes[0]

    @inlined_or_untraced
    def with_features(self, features: Tensor) -> "SparseTensor":
        """Other (N, C′) features at the same cells."""
        check_rows(features, self._sites.cells)
        return on_sites(features, self._sites)

    def dense(self) -> Tensor:
        """(batch, C, X, Y, Z), channels-last, with zeros at the inactive cells."""
        return to_grid(self.features, self._sites.cells, self._sites.sizes)

    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """As `Tensor.to`. A dtype applies to the features alone. On another device, the maps are made again."""
        features = self.features.to(*args, **kwargs)
        checks.dtype("features", features, checks.FLOATS)
        if features.device == self._sites.cells.device:
            return self if features is self.features else on_sites(features, self._sites)
        placing = {"device": features.device, "non_blocking": kwargs.get("non_blocking", False)}
        return on_sites(features, self._sites.moved(lambda cells: cells.to(**placing)))

    def pin_memory(self) -> "SparseTensor":
        """As `Tensor.pin_memory`. A `DataLoader` calls it."""
        return on_sites(self.features.pin_memory(), self._sites.moved(lambda cells: cells.pin_memory()))

    def __repr__(self) -> str:
        return f"SparseTensor({tuple(self.features.shape)} in {self.batch_size} × {self.grid_size})"


def on_sites(features: Tensor, sites: Sites) -> SparseTensor:
    return containers.assemble(SparseTensor, features, sites)
