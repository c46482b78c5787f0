"""Neighbour maps for grids of one to three axes, from the operators of `maps`, which have three.

A grid gains leading axes of size 1. Its own last axis stays the last, along which one search serves several taps.
"""

import torch
from torch import Tensor

from driveops.ops.sparse import maps
from driveops.ops.sparse.bad_cells import BadCells, check_sites
from driveops.ops.sparse.window import CELL_WIDTH, Triple, Window


def own_neighbours(cells: Tensor, sizes: Triple, window: Window) -> Tensor:
    """The table of (N, 1 + D) cells, read at those same cells."""
    lifted = lift_cells(cells)
    return lifted_neighbours(lifted, lifted, lift_sizes(sizes), lift_window(window), given=(cells, sizes))


def neighbours(cells: Tensor, out_cells: Tensor, sizes: Triple, window: Window) -> Tensor:
    """The table of (N, 1 + D) cells, read at (M, 1 + D) others."""
    lifted = (lift_cells(cells), lift_cells(out_cells), lift_sizes(sizes), lift_window(window))
    return lifted_neighbours(*lifted, given=(cells, sizes))


def reach(cells: Tensor, sizes: Triple, window: Window) -> tuple[Tensor, Tensor]:
    """The sorted (M, 1 + D) cells whose windows hold one of the given ones, and their table."""
    lifted = lift_cells(cells)
    lifted_sizes = lift_sizes(sizes)
    lifted_window = lift_window(window)
    out_cells = maps.OUTPUT_CELLS.call(lifted, lifted_sizes, *lifted_window)
    table = lifted_neighbours(lifted, out_cells, lifted_sizes, lifted_window, given=(cells, sizes))
    return lower_cells(out_cells, len(sizes) - 1), table


def lifted_neighbours(
    cells: Tensor, out_cells: Tensor, sizes: Triple, window: Window, given: tuple[Tensor, Triple]
) -> Tensor:
    """`maps.NEIGHBOURS`. Its errors name the cells and sizes as the user has `given` them."""
    try:
        return maps.NEIGHBOURS.call(cells, out_cells, sizes, *window)
    except BadCells as error:
        if cells is given[0]:
            raise
        found = error
    check_sites(*given)
    raise found


def lift_cells(cells: Tensor) -> Tensor:
    """From (N, 1 + D) to (N, 4)."""
    lacking = CELL_WIDTH - int(cells.shape[1])
    if lacking == 0:
        return cells
    return torch.cat((cells[:, :1], cells.new_zeros((cells.shape[0], lacking)), cells[:, 1:]), dim=1)


def lower_cells(cells: Tensor, axes: int) -> Tensor:
    """From (N, 4) back to (N, 1 + axes)."""
    return cells if axes == 3 else torch.cat((cells[:, :1], cells[:, -axes:]), dim=1)


def lift_sizes(sizes: Triple) -> Triple:
    return sizes if len(sizes) == CELL_WIDTH else (sizes[0], *_lift(sizes[1:], 1))


def lift_window(window: Window) -> Window:
    kernel, stride, padding, dilation = window
    if len(kernel) == 3:
        return window
    return Window(_lift(kernel, 1), _lift(stride, 1), _lift(padding, 0), _lift(dilation, 1))


def _lift(numbers: Triple, neutral: int) -> Triple:
    return (neutral,) * (3 - len(numbers)) + tuple(numbers)
