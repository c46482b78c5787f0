"""The sparse tensor, and the sites that it shares with others."""

from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core import checks
from driveops.ops.scatter.by_cell import check_rows, to_grid
from driveops.ops.sparse import maps
from driveops.ops.sparse.window import Triple, Window, output_grid


class Origin:
    """The strided layer that made a set of sites."""

    def __init__(self, sites: "Sites", window: Window, table: Tensor) -> None:
        self.sites, self.window, self.table = sites, window, table


class Sites:
    """Active cells, and the neighbour tables that have been made for them.

    A table is found by its window, so it can never serve a layer that it does not fit.
    """

    def __init__(self, cells: Tensor, sizes: Triple, origin: Origin | None = None) -> None:
        self.cells, self.sizes, self.origin = cells, sizes, origin
        self._own: dict[Window, Tensor] = {}
        # Not the `Sites` themselves, which point back here: a cycle would hold their memory until Python collects it.
        self._strided: dict[Window, tuple[Tensor, Tensor, dict[Window, Tensor]]] = {}

    def own_neighbours(self, window: Window) -> Tensor:
        if window not in self._own:
            self._own[window] = maps.NEIGHBOURS.call(self.cells, self.cells, self.sizes, *window)
        return self._own[window]

    def reached_by(self, window: Window) -> tuple["Sites", Tensor]:
        """The output sites of a strided layer, and their table."""
        sizes = (self.sizes[0], *output_grid(self.sizes[1:], window))
        if window not in self._strided:
            cells = maps.OUTPUT_CELLS.call(self.cells, self.sizes, *window)
            self._strided[window] = (cells, maps.NEIGHBOURS.call(self.cells, cells, self.sizes, *window), {})
        cells, table, own = self._strided[window]
        reached = Sites(cells, sizes, Origin(self, window, table))
        reached._own = own
        return reached, table


class SparseTensor:
    """Features at the active cells of a batch of 3-D grids.

    Tensors that come from one another share their neighbour maps, so each map is made once.

    Args:
        features: (N, C).
        cells: (N, 4) integers (batch, x, y, z), or (N, 3) for one grid. They are distinct, in any order, and copied.
        grid_size: Cells along x, y and z.
    """

    def __init__(self, features: Tensor, cells: Tensor, grid_size: Sequence[int], batch_size: int = 1) -> None:
        check_rows(features, cells)
        if cells.shape[1] not in (3, 4):
            raise ValueError(f"cells must have shape (N, 4) or (N, 3), got {tuple(cells.shape)}")
        sizes = (checks.integer("batch_size", batch_size, minimum=0), *checks.integers("grid_size", grid_size, 3, 1))
        # Clamping keeps a cell that is out of range so when it is narrowed.
        narrowed = cells.clamp(-1, checks.LARGEST_INT).to(torch.int32)
        self._sites = Sites(narrowed if cells.shape[1] == 4 else torch.nn.functional.pad(narrowed, (1, 0)), sizes)
        self._features = features

    @property
    def features(self) -> Tensor:
        return self._features

    @property
    def cells(self) -> Tensor:
        """(N, 4) int32 (batch, x, y, z). The maps are made from it, so it must not be overwritten."""
        return self._sites.cells

    @property
    def grid_size(self) -> tuple[int, ...]:
        return self._sites.sizes[1:]

    @property
    def batch_size(self) -> int:
        return self._sites.sizes[0]

    def with_features(self, features: Tensor) -> "SparseTensor":
        """Other (N, C′) features at the same cells."""
        check_rows(features, self.cells)
        return on_sites(features, self._sites)

    def dense(self) -> Tensor:
        """(batch, C, X, Y, Z), channels-last, with zeros at the inactive cells."""
        return to_grid(self.features, self.cells, self._sites.sizes)

    def __repr__(self) -> str:
        return f"SparseTensor({tuple(self.features.shape)} in {self.batch_size} × {self.grid_size})"


def on_sites(features: Tensor, sites: Sites) -> SparseTensor:
    result = object.__new__(SparseTensor)
    result._features, result._sites = features, sites
    return result
