"""Scattering by cell instead of by index."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, replay
from driveops.core.backends import Backends, is_on_gpu
from driveops.core.catalogue import publish
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.results import result
from driveops.ops._shared.reduction.grid import NUMBER_CELLS, check_cells, check_rows, to_grid
from driveops.ops._shared.reduction.op import LISTED, REDUCE
from driveops.ops._shared.reduction.plan import REDUCTIONS
from driveops.ops.scatter import reference


@result
class ReducedVoxels(NamedTuple):
    """From `dynamic_scatter`. `inverse` is each point's voxel, as in `torch.unique`."""

    features: Tensor
    cells: Tensor
    inverse: Tensor


def dynamic_scatter(features: Tensor, cells: Tensor, reduce: str = "mean") -> ReducedVoxels:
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
    if is_on_gpu(features):  # The sort that finds the cells has listed their rows too.
        distinct, voxel, order, starts = _LIST.call(cells)
        reduced, _ = LISTED.call(features, voxel, distinct.shape[0], reduce, order, starts)
        return ReducedVoxels(reduced, distinct, voxel)
    distinct, voxel = _GROUP.call(cells)
    return ReducedVoxels(REDUCE.call(features, voxel, distinct.shape[0], reduce), distinct, voxel)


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
    sizes = (checks.integer("batch_size", batch_size, minimum=0), height, width)
    return replay.run_operators(_lay_out_pillars, features, cells, sizes)


def _lay_out_pillars(features: Tensor, cells: Tensor, sizes: tuple[int, int, int]) -> Tensor:
    batch = cells[:, 0] if cells.shape[1] == 4 else torch.zeros_like(cells[:, 0])
    return to_grid(features, torch.stack((batch, cells[:, -2], cells[:, -3]), dim=1), sizes)


def _allocate_groups(total: int, cells: Tensor) -> tuple[Tensor, Tensor]:
    return cells.new_empty((total, cells.shape[1])), cells.new_empty(cells.shape[0], dtype=torch.int64)


def _allocate_lists(total: int, cells: Tensor) -> tuple[Tensor, ...]:
    distinct, voxel = _allocate_groups(total, cells)
    return distinct, voxel, torch.empty_like(voxel), voxel.new_empty(total + 1)


_GROUP = DataDependentOperator(
    "group_cells(Tensor cells) -> (Tensor, Tensor)",
    backends=Backends(__package__, cpu="cpu_cells", gpu="gpu_cells", onnx="onnx"),
    check=check_cells,
    allocate=_allocate_groups,
    reference=reference.group_cells,
    feeds_layers=True,
)
_LIST = DataDependentOperator(
    "list_cells(Tensor cells) -> (Tensor, Tensor, Tensor, Tensor)",
    backends=Backends(__package__, gpu="gpu_cells"),
    check=check_cells,
    allocate=_allocate_lists,
    reference=reference.list_cells,
    feeds_layers=True,
)
publish(dynamic_scatter, main=REDUCE, helpers=(_GROUP, _LIST, LISTED))
publish(pillars_to_bev, main=REDUCE, helpers=(NUMBER_CELLS,))
