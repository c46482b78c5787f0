"""Frustums of the camera rig. Like ours, the peers leave the channels innermost."""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Workload, plain
from driveops.ops.bev import op
from driveops.ops.bev.frustum import frustum_cells
from driveops.ops.bev.reference import number_bev_cells


def bev_pool(
    features: Tensor, depth: Tensor | None, cells: Tensor, rows: Tensor | None, grid: tuple[int, ...]
) -> Tensor:
    """With the grouping."""
    return op.bev_pool(features, op.bev_groups(cells, grid, rows=rows), depth)


def _frustum(depths: Tensor, feature_size: tuple[int, int], cell: float, reach: float) -> tuple[Tensor, Tensor]:
    cameras = scene.frame().cameras
    intrinsics, poses = (
        torch.stack([getattr(each, name) for each in cameras])[None] for name in ("intrinsics", "lidar_to_camera")
    )
    grid = ((cell, cell, 20), (-reach, -reach, -10, reach, reach, 10))
    return frustum_cells(intrinsics, poses, depths, tuple(cameras[0].image.shape[1:]), feature_size, *grid)


def bevfusion_frustum() -> tuple[Any, ...]:
    cells, _ = _frustum(torch.arange(1.0, 60.0), (32, 88), 0.3, 54)
    return torch.randn(*cells.shape[:-1], 80), None, cells, None, (360, 360, 1)


def bevdet_frustum() -> tuple[Any, ...]:
    cells, rows = _frustum(torch.arange(1.0, 60.0), (16, 44), 0.8, 51.2)
    return torch.randn(*rows[:, :, 0].shape, 64), torch.randn(rows.shape).softmax(dim=2), cells, rows, (128, 128, 1)


def _add_rows(features: Tensor, depth: Tensor | None, index: Tensor, grid: tuple[int, ...]) -> Tensor:
    """The last row takes the points outside the grid."""
    points = features if depth is None else depth[..., None].to(features.dtype) * features[:, :, None]
    sums = features.new_zeros((math.prod(grid) + 1, features.shape[-1])).index_add_(0, index, points.flatten(0, -2))
    return sums[:-1].view(1, *grid[::-1], -1).movedim(-1, 1)


def _index_add(features: Tensor, depth: Tensor | None, cells: Tensor, _: Any, grid: tuple[int, ...]) -> Tensor:
    return _add_rows(features, depth, number_bev_cells(cells, [1, *grid[::-1]]), grid)


def _index_add_numbered(features: Tensor, groups: op.BevGroups, depth: Tensor | None) -> Tensor:
    return _add_rows(features, depth, groups.targets, groups.sizes[:0:-1])


def _fixed_rig(
    features: Tensor, depth: Tensor | None, cells: Tensor, rows: Tensor | None, grid: Any
) -> tuple[Any, ...]:
    return features, op.bev_groups(cells, grid, rows=rows), depth


def _workloads(case: str, make: Any) -> list[Workload]:
    fixed_peer = plain("index_add_", _index_add_numbered)
    return [
        Workload(bev_pool, case, make, (plain("index_add_", _index_add),), headline=True),
        Workload(op.bev_pool, f"{case}, grouped once", lambda: _fixed_rig(*make()), (fixed_peer,), headline=True),
    ]


WORKLOADS = [*_workloads("1M × 80 into 360²", bevfusion_frustum), *_workloads("BEVDet, with depth", bevdet_frustum)]
