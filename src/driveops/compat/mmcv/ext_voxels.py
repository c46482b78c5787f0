"""mmcv's cells are in (z, y, x) order."""

from typing import Any

from torch import Tensor

import driveops
from driveops.compat.shared.outputs import check_output, fill_by
from driveops.compat.shared.voxels import fill_cells, fill_voxels
from driveops.core.operator import OPERATORS
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.voxel_grid.grid import Convention
from driveops.ops.scatter.along_axis import count_rows

_REVERSED = Convention(reverses_axes=1)


def dynamic_voxelize_forward(points: Tensor, voxel_size: Any, coors_range: Any, coors: Tensor, NDim: int = 3) -> None:
    fill_cells(points, voxel_size, coors_range, coors, _REVERSED)


@outside_graphs
def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Any,
    coors_range: Any,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    check_output("voxel_num", voxel_num, tuple(voxel_num.shape), voxel_num.dtype)
    settings = (voxel_size, coors_range, max_points, max_voxels)
    voxel_num.fill_(fill_voxels(points, settings, voxels, coors, num_points_per_voxel, _REVERSED))


@outside_graphs
def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    features, cells, voxel = driveops.dynamic_scatter(feats.detach(), coors, reduce_type)
    return [features, cells, voxel.int(), count_rows(voxel, len(cells)).int()]


def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    arguments = (grad_reduced_feats.detach(), feats.detach(), coors_idx, len(reduced_feats), reduce_type, [True])
    fill_by(OPERATORS["scatter_reduce_backward"], arguments, tuple(feats.shape), grad_feats=grad_feats)
