"""The active cells that sparse tensors share, and the neighbour tables that have been made for them."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from driveops.core.backends import is_on_gpu
from driveops.core.checks import LARGEST_INT
from driveops.core.torch_private import inlined_or_untraced, nothing_intercepts
from driveops.ops.sparse import kept, lifting, maps, ordering
from driveops.ops.sparse.ordering import Ordering
from driveops.ops.sparse.transposed import transposed_map
from driveops.ops.sparse.window import Triple, Window, output_grid


class Origin:
    """The strided layer that made a set of sites: its input's sites, its window, and its table if that was kept."""

    def __init__(self, sites: "Sites", window: Window, table: Tensor | None) -> None:
        self.sites = sites
        self.window = window
        self.table = table


class Sites:
    """A table is found by its window, so it can never serve a layer that it does not fit.

    Each layer's method returns the sites of its output, and its table.

    Attributes:
        cells: (N, 1 + D) int32, for a grid of D axes. No caller holds this tensor, since the tables are made from it.
        sizes: (batch, X, Y, Z), or with fewer axes.
    """

    _orderings: Mapping[Window, Ordering] = {}  # Of the submanifold tables, where `kept.derive` may keep nothing.

    def __init__(self, cells: Tensor, sizes: Triple, origin: Origin | None = None) -> None:
        self.cells = cells
        self.sizes = sizes
        self.origin = origin
        self._own: dict[Window, Tensor] = {}
        # Not the `Sites` themselves, which point back here: a cycle would hold their memory until Python collects it.
        self._strided: dict[Window, tuple[Tensor, Tensor, dict[Window, Tensor]]] = {}

    @inlined_or_untraced
    def submanifold(self, window: Window) -> tuple["Sites", Tensor]:
        if window in self._own:
            return self, self._own[window]
        sites = self._keeper()
        sites._own[window] = kept.make(lifting.own_neighbours, self.cells, self.sizes, window)
        return sites, sites._own[window]

    @inlined_or_untraced
    def ordered(self, window: Window, trains: bool) -> tuple["Sites", Ordering]:
        """The ordering of a submanifold table that these sites have. Layers share it in a compiled program too."""
        found = ordering.find(self._own[window], self.cells.shape[0], trains, self._orderings.get(window))
        if nothing_intercepts((self.cells,)):
            return self, found
        sites = self._keeper()
        sites._orderings = {**self._orderings, window: found}
        return sites, found

    @inlined_or_untraced
    def strided(self, window: Window) -> tuple["Sites", Tensor]:
        sizes = (self.sizes[0], *output_grid(self.sizes[1:], window))
        source = self
        if window not in self._strided:
            source = self._keeper()
            source._strided[window] = (*kept.make(lifting.reach, self.cells, self.sizes, window), {})
        cells, table, own = source._strided[window]
        reached = Sites(cells, sizes, Origin(source, window, table))
        reached._own = own
        return reached, table

    @inlined_or_untraced
    def inverse(self, origin: Origin) -> tuple["Sites", Tensor]:
        before, table = origin.sites, origin.table
        if table is None:
            table = lifting.neighbours(before.cells, self.cells, before.sizes, origin.window)
        return before, inverse_table(table, before.cells.shape[0])

    @inlined_or_untraced
    def transposed(self, window: Window, grid_size: Triple) -> tuple["Sites", Tensor]:
        """`grid_size` is the output's. No inverse layer leads back from there."""
        cells, table = kept.make(transposed_map, self.cells, self.sizes, window, grid_size)
        return Sites(cells, (self.sizes[0], *grid_size)), table

    def are_known_as(self, other: "Sites") -> bool:
        """Whether their history shows both to have the same cells in the same order. No cell is read."""
        if self.cells is other.cells:
            return True
        if self.origin is None or other.origin is None:
            return False
        return self.origin.window == other.origin.window and self.origin.sites.are_known_as(other.origin.sites)

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Sites":
        """These sites and their origins, with other tensors for their cells and without their tables."""
        cells = move(self.cells)
        origin = self.origin and Origin(self.origin.sites.moved(move), self.origin.window, table=None)
        return Sites(cells, self.sizes, origin)

    def _keeper(self) -> "Sites":
        """The sites that keep a new table.

        One that is made under a compiler, a mode or a transform belongs to that, and may not outlive it here. So a copy
        keeps it, which only the layer's output and what comes of that can reach.
        """
        if nothing_intercepts((self.cells,)):
            return self
        copy = Sites(self.cells, self.sizes, self.origin)
        copy._own = dict(self._own)
        copy._strided = dict(self._strided)
        copy._orderings = self._orderings
        return copy


def inverse_table(table: Tensor, rows: int) -> Tensor:
    """That of the layer which undoes a strided one, whose input had so many rows."""
    if is_on_gpu(table):  # The strided layer's backward pass has the same table, and the same order.
        return kept.derive(maps.TRANSPOSE, table, rows)
    return maps.TRANSPOSE.call(table, rows)


def narrowed(cells: Tensor) -> Tensor:
    """An int32 copy, in which a cell that was out of range still is."""
    return cells.clone() if cells.dtype is torch.int32 else cells.long().clamp(-1, LARGEST_INT).int()
