from typing import Any

import torch
from torch import Tensor

from driveops.core.tensors import widest_dtype
from driveops.ops._shared.voxel_grid.grid import check_voxel_memory


def hard_voxelize(
    points: Tensor, voxel_size: list[float], point_range: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, ...]:
    rows, voxel, place, cells, counts = _assign(points, voxel_size, point_range, max_points, max_voxels)
    check_voxel_memory(len(cells), max_points, points)
    voxels = points.new_zeros((len(cells), max_points, points.shape[1]))
    voxels[voxel, place] = points[rows]
    return voxels, cells, counts


def voxel_means(points: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    rows, voxel, _, cells, counts = _assign(points, *settings)
    kept = points[rows].to(widest_dtype(points.device))
    sums = kept.new_zeros((len(cells), points.shape[1])).index_add_(0, voxel, kept)
    return (sums / counts[:, None]).to(points.dtype), cells, counts


def _assign(
    points: Tensor, voxel_size: list[float], point_range: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, ...]:
    """The row, the voxel and the place in it of each point that is kept; and the voxels' cells and counts."""
    cells = torch.ops.driveops.dynamic_voxelize(points, voxel_size, point_range)
    rows = (cells[:, 0] >= 0).nonzero()[:, 0]
    for axis in range(3):  # Stable, so each voxel's points end up side by side and still in their order.
        rows = rows[cells[rows, axis].argsort(stable=True)]

    # Each run of equal cells is a voxel. They are numbered in the order of their first points.
    previous_cells = torch.cat((cells.new_full((1, 3), -1), cells[rows]))[:-1]
    is_first = (cells[rows] != previous_cells).any(dim=1)
    starts = is_first.nonzero()[:, 0]
    run = is_first.cumsum(dim=0) - 1
    first_points, run_of_voxel = rows[starts].sort()
    voxel = run_of_voxel.argsort()[run]
    place = torch.arange(len(rows), device=points.device) - starts[run]

    total = min(len(starts), max_voxels)
    kept = (voxel < total) & (place < max_points)
    counts = torch.bincount(voxel[kept], minlength=total).int()
    return rows[kept], voxel[kept], place[kept], cells[first_points[:total]], counts
