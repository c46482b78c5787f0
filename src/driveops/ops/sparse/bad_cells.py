"""Naming a cell that no neighbour table can hold, for every backend."""

import math
from collections.abc import Sequence

from torch import Tensor

from driveops.ops._shared.cells import outside_error, to_keys


class BadCells(ValueError):
    """A cell is outside its grid, or appears twice."""


class RepeatedCells(BadCells):
    """All cells are in their grid, but one appears twice."""


def check_sites(cells: Tensor, sizes: Sequence[int]) -> None:
    """Raises if a cell is outside the grid or appears twice."""
    check_sorted_sites(cells, sizes, *to_keys(cells, sizes).sort(stable=True))


def check_sorted_sites(cells: Tensor, sizes: Sequence[int], keys: Tensor, order: Tensor) -> None:
    """Raises if a cell is outside the grid or appears twice. `keys` are sorted, and came from the rows `order`."""
    if len(keys) and keys[-1] == math.prod(sizes):
        raise BadCells(*outside_error(cells, sizes).args)
    if len(repeats := (keys[1:] == keys[:-1]).nonzero()):
        first, second = order[int(repeats[0]) :][:2].tolist()
        raise RepeatedCells(f"cells must be distinct, got {tuple(cells[first].tolist())} in rows {first} and {second}")
