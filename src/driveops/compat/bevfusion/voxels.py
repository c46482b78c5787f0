"""BEVFusion's cells are in (x, y, z) order, as ours are."""

from typing import Any

from torch import Tensor

from driveops.compat.shared.voxels import fill_cells, fill_voxels
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.voxel_grid.grid import NATIVE


def dynamic_voxelize(points: Tensor, coors: Tensor, voxel_size: Any, coors_range: Any, NDim: int = 3) -> None:
    fill_cells(points, voxel_size, coors_range, coors, NATIVE)


@outside_graphs
def hard_voxelize(
    points: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_size: Any,
    coors_range: Any,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> int:
    settings = (voxel_size, coors_range, max_points, max_voxels)
    return fill_voxels(points, settings, voxels, coors, num_points_per_voxel, NATIVE)
