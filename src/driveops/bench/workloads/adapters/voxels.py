"""Voxelization and scatter."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.bench import scene
from driveops.bench.workload import Function, Workload
from driveops.bench.workloads.adapters.row import empty, row
from driveops.bench.workloads.scatter import indexed_points, points_with_cells, segments
from driveops.compat.bevfusion import voxels as bevfusion
from driveops.compat.mmcv import ext_voxels
from driveops.compat.mx_driving import scatter, voxels
from driveops.compat.torch_scatter import by_index
from driveops.compat.torch_scatter.segments import segment_csr

_GRID = scene.NUSCENES_GRID
_MOST = (10, 160_000)  # Points in a voxel, and voxels.


def _mmcv_cells(points: Tensor) -> Tensor:
    cells = empty(points, (len(points), 3), torch.int32)
    ext_voxels.dynamic_voxelize_forward(points, *_GRID, cells)
    return cells


def _bevfusion_cells(points: Tensor) -> Tensor:
    cells = empty(points, (len(points), 3), torch.int32)
    bevfusion.dynamic_voxelize(points, cells, *_GRID)
    return cells


def _hard_outputs(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    slots, most = _MOST
    padded = empty(points, (most, slots, points.shape[1]))
    return padded, empty(points, (most, 3), torch.int32), empty(points, (most,), torch.int32)


def _mmcv_hard(points: Tensor) -> list[Tensor]:
    outputs = _hard_outputs(points)
    total = torch.zeros((), dtype=torch.int64)
    ext_voxels.hard_voxelize_forward(points, *_GRID, *outputs, total, *_MOST)
    return [each[: int(total)] for each in outputs]


def _bevfusion_hard(points: Tensor) -> list[Tensor]:
    outputs = _hard_outputs(points)
    total = bevfusion.hard_voxelize(points, *outputs, *_GRID, *_MOST)
    return [each[:total] for each in outputs]


def _three_columns() -> tuple[Tensor, Tensor]:
    """The scan's number takes the place of z, which pillars do not need."""
    features, cells = points_with_cells()
    return features, cells[:, [1, 2, 0]]


class _MmcvScatter(torch.autograd.Function):
    """As mmcv wraps it, since its backward pass needs what the forward one found."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, cells: Tensor) -> Tensor:
        reduced, _, voxel, counts = ext_voxels.dynamic_point_to_voxel_forward(features, cells, "max")
        ctx.save_for_backward(features, reduced, voxel, counts)
        return reduced

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        features, reduced, voxel, counts = ctx.saved_tensors
        found = empty(features, features.shape)
        ext_voxels.dynamic_point_to_voxel_backward(found, grads[0], features, reduced, voxel, counts, "max")
        return found, None


def _scan_row(name: str, adapter: Function, native: Function, checked: bool) -> Workload:
    return row(
        name, "ten sweeps", lambda: (scene.sweeps(),), adapter, native, checked=checked, coordinates=(0,), changing=(0,)
    )


def _scatter_row(name: str, make: Any, adapter: Function, native: Function, trains: bool = False) -> Workload:
    return row(name, "six scans", make, adapter, native, trains=trains, changing=(0, 1))


def _cells(points: Tensor) -> Tensor:
    return driveops.dynamic_voxelize(points, *_GRID)


def _hard(points: Tensor) -> Any:
    return driveops.hard_voxelize(points, *_GRID, *_MOST)


def _maxima_by_cell(features: Tensor, cells: Tensor) -> Tensor:
    return driveops.dynamic_scatter(features, cells, "max").features


def _without_size() -> tuple[Any, ...]:
    return indexed_points()[:2]


WORKLOADS = [
    _scan_row("mmcv.dynamic_voxelize", _mmcv_cells, _cells, checked=False),
    _scan_row("bevfusion.dynamic_voxelize", _bevfusion_cells, _cells, checked=True),
    _scan_row("mx_driving.dynamic_voxelization", lambda scan: voxels.voxelization(scan, *_GRID), _cells, checked=False),
    _scan_row("mmcv.hard_voxelize", _mmcv_hard, _hard, checked=True),
    _scan_row("bevfusion.hard_voxelize", _bevfusion_hard, _hard, checked=True),
    _scan_row("mx_driving.voxelization", lambda scan: voxels.voxelization(scan, *_GRID, *_MOST)[1:], _hard, False),
    _scatter_row(
        "mmcv.dynamic_point_to_voxel",
        _three_columns,
        lambda features, cells: _MmcvScatter.apply(features, cells),
        _maxima_by_cell,
        trains=True,
    ),
    _scatter_row(
        "mx_driving.dynamic_scatter", _three_columns, lambda a, b: voxels.dynamic_scatter(a, b), _maxima_by_cell
    ),
    _scatter_row(
        "mx_driving.scatter_max", _without_size, lambda a, b: scatter.scatter_max(a, b), driveops.scatter_max, True
    ),
    _scatter_row(
        "mx_driving.scatter_mean", _without_size, lambda a, b: scatter.scatter_mean(a, b), driveops.scatter_mean
    ),
    _scatter_row(
        "torch_scatter.scatter_max",
        _without_size,
        lambda a, b: by_index.scatter_max(a, b, 0),
        driveops.scatter_max,
        True,
    ),
    _scatter_row(
        "torch_scatter.scatter_mean", _without_size, lambda a, b: by_index.scatter_mean(a, b, 0), driveops.scatter_mean
    ),
    row(
        "torch_scatter.segment_csr",
        "six scans",
        lambda: segments("max"),
        lambda src, starts, reduce: segment_csr(src, starts, reduce=reduce),
        driveops.segment_reduce,
    ),
]
