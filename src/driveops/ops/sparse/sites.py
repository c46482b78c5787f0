"""The active cells that sparse tensors share, and the neighbour tables that have been made for them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.core.checks import LARGEST_INT
from driveops.core.operator import Operator
from driveops.core.torch_private import inlined_or_untraced, nothing_intercepts
from driveops.ops.sparse import maps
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
        cells: (N, 4) int32. No caller holds this tensor, since the tables are made from it.
        sizes: (batch, X, Y, Z).
    """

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
        sites._own[window] = _make(maps.NEIGHBOURS, self.cells, self.cells, self.sizes, *window)
        return sites, sites._own[window]

    @inlined_or_untraced
    def strided(self, window: Window) -> tuple["Sites", Tensor]:
        sizes = (self.sizes[0], *output_grid(self.sizes[1:], window))
        source = self
        if window not in self._strided:
            source = self._keeper()
            cells = _make(maps.OUTPUT_CELLS, self.cells, self.sizes, *window)
            source._strided[window] = (cells, _make(maps.NEIGHBOURS, self.cells, cells, self.sizes, *window), {})
        cells, table, own = source._strided[window]
        reached = Sites(cells, sizes, Origin(source, window, table))
        reached._own = own
        return reached, table

    @inlined_or_untraced
    def inverse(self, origin: Origin) -> tuple["Sites", Tensor]:
        before, table = origin.sites, origin.table
        if table is None:
            table = maps.NEIGHBOURS.call(before.cells, self.cells, before.sizes, *origin.window)
        return before, maps.TRANSPOSE.call(table, before.cells.shape[0])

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
        return copy


def narrowed(cells: Tensor) -> Tensor:
    """An int32 copy, in which a cell that was out of range still is."""
    return (cells if cells.dtype is torch.int32 else cells.long()).clamp(-1, LARGEST_INT).int()


def _make(operator: Operator, *arguments: Any) -> Tensor:
    """A tensor that training can use too, even if this is inference."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return operator.call(*arguments)
    with torch.inference_mode(False):
        return operator.call(*arguments)
