"""Scattering by cell instead of by index."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.operator import Operator
from driveops.ops.cells import check_grid
from driveops.ops.scatter import reference
from driveops.ops.scatter.op import REDUCE
from driveops.ops.scatter.plan import REDUCTIONS


def dynamic_scatter(features: Tensor, cells: Tensor, reduce: str = "mean") -> tuple[Tensor, Tensor, Tensor]:
    """Reduces the features of the points that share a cell. Autocast casts nothing.

    Args:
        features: (N, C).
        cells: (N, D) integers, such as those of `dynamic_voxelize`. A row with a negative entry is dropped.
        reduce: ``"sum"``, ``"mean"`` or ``"max"``, as `scatter_add` and its kin do them.

    Returns:
        (V, C) features; their (V, D) cells, sorted by the first column, then the second and so on; and (N,) int64,
        each point's voxel or −1.
    """
    check_rows(features, cells)
    checks.one_of("reduce", reduce, REDUCTIONS)
    distinct, voxel = _GROUP.call(cells)
    return REDUCE.call(features, voxel, distinct.shape[0], reduce), distinct, voxel


def pillars_to_bev(features: Tensor, cells: Tensor, grid_size: Sequence[int], batch_size: int = 1) -> Tensor:
    """Lays pillars out on a canvas of zeros. Those that share x and y are summed. Autocast casts nothing.

    Args:
        features: (V, C).
        cells: (V, 4) as (batch, x, y, z), or (V, 3) for one scan. z is not read.
        grid_size: Cells along x and y, and optionally z, as from `voxel_grid_size`.

    Returns:
        (batch_size, C, Y, X), channels-last.
    """
    check_rows(features, cells)
    if cells.shape[1] not in (3, 4):
        raise ValueError(f"cells must have shape (V, 4) or (V, 3), got {tuple(cells.shape)}")
    grid_size = checks.as_python("grid_size", grid_size)
    count = 2 if isinstance(grid_size, (tuple, list)) and len(grid_size) == 2 else 3
    width, height = checks.integers("grid_size", grid_size, count, minimum=1)[:2]
    batch = cells[:, 0] if cells.shape[1] == 4 else torch.zeros_like(cells[:, 0])
    places = torch.stack((batch, cells[:, -2], cells[:, -3]), dim=1)
    return to_grid(features, places, (checks.integer("batch_size", batch_size, minimum=0), height, width))


def to_grid(features: Tensor, cells: Tensor, sizes: Sequence[int]) -> Tensor:
    """(N, C) features at (N, D) cells, as a (sizes[0], C, *sizes[1:]) tensor whose channels are innermost."""
    checks.fits_memory("grid_size", math.prod(sizes) * features.shape[1] * features.element_size())
    checks.fits_memory("grid_size", 8 * math.prod(sizes))
    rows = REDUCE.call(features, _NUMBER.call(cells, sizes), math.prod(sizes), "sum")
    return rows.view(*sizes, features.shape[1]).movedim(-1, 1)


def check_rows(features: Tensor, cells: Tensor) -> None:
    checks.tensors(features=features, cells=cells)
    checks.rank("features", features, 2, "(N, C)")
    checks.dtype("features", features, checks.FLOATS)
    _check_cells(cells)
    checks.shape("cells", cells, (features.shape[0], cells.shape[1]), "(N, D)")
    checks.same_device("features", features, cells=cells)


def _check_cells(cells: Tensor) -> None:
    if cells.dim() != 2 or cells.shape[1] == 0:
        raise ValueError(f"cells must have shape (N, D) with D at least 1, got {tuple(cells.shape)}")
    checks.dtype("cells", cells, checks.INTEGERS)


def _allocate_groups(total: int, cells: Tensor) -> tuple[Tensor, Tensor]:
    return cells.new_empty((total, cells.shape[1])), cells.new_empty(cells.shape[0], dtype=torch.int64)


def _infer_numbers(cells: Tensor, sizes: list[int]) -> Tensor:
    _check_cells(cells)
    checks.shape("cells", cells, (cells.shape[0], len(sizes)), "(N, D)")
    check_grid("grid_size", sizes)
    return cells.new_empty(cells.shape[0], dtype=torch.int64)


_GROUP = DataDependentOperator(
    "group_cells(Tensor cells) -> (Tensor, Tensor)",
    package=__package__,
    check=_check_cells,
    allocate=_allocate_groups,
    reference=reference.group_cells,
    feeds_layers=True,
)
_NUMBER = Operator(
    "number_cells(Tensor cells, SymInt[] sizes) -> Tensor",
    package=__package__,
    infer=_infer_numbers,
    reference=reference.number_cells,
    differentiable=False,
)
