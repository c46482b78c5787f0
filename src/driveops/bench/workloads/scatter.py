import functools
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Workload, by_reference, plain
from driveops.ops._shared.cells import from_keys, to_keys
from driveops.ops.scatter.by_cell import dynamic_scatter, pillars_to_bev
from driveops.ops.scatter.op import scatter_add, scatter_max, scatter_mean
from driveops.ops.voxelize.op import dynamic_voxelize

_PILLARS = ((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1))
_GRID = (6, 432, 496, 1)
_CHANNELS = 64


def _points() -> tuple[Tensor, Tensor]:
    """Dynamic PointPillars on a batch of six shifted copies of a scan."""
    scans = [dynamic_voxelize(scene.frame("kitti").points + 0.05 * number, *_PILLARS) for number in range(_GRID[0])]
    cells = torch.cat([torch.nn.functional.pad(scan, (1, 0), value=number) for number, scan in enumerate(scans)])
    cells = cells[cells[:, 1] >= 0]
    return torch.randn(len(cells), _CHANNELS), cells


def _indexed() -> tuple[Any, ...]:
    features, cells = _points()
    _, distinct, voxel = dynamic_scatter(features, cells)
    return features, voxel, len(distinct)


def _reduce(src: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    places, empty = index[:, None].expand_as(src), src.new_zeros((size, src.shape[1]))
    return empty.scatter_reduce_(0, places, src, reduce.replace("max", "amax"), include_self=reduce == "sum")


def _unique_and_reduce(features: Tensor, cells: Tensor, reduce: str) -> tuple[Tensor, ...]:
    """On packed keys, which is many times quicker than `unique` along an axis."""
    keys, voxel = to_keys(cells, _GRID).unique(return_inverse=True)
    return _reduce(features, voxel, len(keys), reduce), from_keys(keys, _GRID), voxel


def _unique_rows_and_reduce(features: Tensor, cells: Tensor, reduce: str) -> tuple[Tensor, ...]:
    distinct, voxel = cells.unique(dim=0, return_inverse=True)
    return _reduce(features, voxel, len(distinct), reduce), distinct, voxel


def _canvas(features: Tensor, cells: Tensor, grid_size: tuple[int, ...], batch_size: int) -> Tensor:
    canvas = features.new_zeros((batch_size, grid_size[1], grid_size[0], features.shape[1]))
    return canvas.index_put_((cells[:, 0], cells[:, 2], cells[:, 1]), features).movedim(3, 1)


def _by_cell(reduce: str) -> Workload:
    peers = (plain("unique keys", _unique_and_reduce), plain("unique rows", _unique_rows_and_reduce, trains=False))
    return Workload(dynamic_scatter, f"six scans, {reduce}", lambda: (*_points(), reduce), peers, headline=True)


def _by_index(function: Any, reduce: str) -> Workload:
    # For the maximum, torch does not find the winning rows.
    peers = [plain("scatter_reduce", functools.partial(_reduce, reduce=reduce), yardstick=reduce == "max")]
    return Workload(function, "six scans", _indexed, (*peers, *[by_reference(function)] * (reduce == "max")))


WORKLOADS = [
    _by_cell("mean"),
    _by_cell("max"),
    _by_index(scatter_add, "sum"),
    _by_index(scatter_mean, "mean"),
    _by_index(scatter_max, "max"),
    Workload(
        pillars_to_bev,
        "six scans",
        lambda: (*dynamic_scatter(*_points())[:2], _GRID[1:], _GRID[0]),
        (plain("index_put_", _canvas),),
    ),
]
