import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Workload, by_reference, plain
from driveops.ops._shared.cells import from_keys, to_keys
from driveops.ops.scatter.by_cell import dynamic_scatter, pillars_to_bev
from driveops.ops.scatter.op import (
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_reduce,
    scatter_softmax,
    segment_reduce,
)
from driveops.ops.voxelize.op import dynamic_voxelize

_PILLARS = ((0.16, 0.16, 4), (0, -39.68, -3, 69.12, 39.68, 1))
_GRID = (6, 432, 496, 1)
_CHANNELS = 64
_ROWS = (0, 1)  # The arguments that have one for each point or pillar.


def points_with_cells() -> tuple[Tensor, Tensor]:
    """Dynamic PointPillars on a batch of six shifted copies of a scan."""
    scans = [dynamic_voxelize(scene.frame("kitti").points + 0.05 * number, *_PILLARS) for number in range(_GRID[0])]
    cells = torch.cat([torch.nn.functional.pad(scan, (1, 0), value=number) for number, scan in enumerate(scans)])
    cells = cells[cells[:, 1] >= 0]
    return torch.randn(len(cells), _CHANNELS), cells


def indexed_points() -> tuple[Any, ...]:
    features, cells = points_with_cells()
    _, distinct, voxel = dynamic_scatter(features, cells)
    return features, voxel, len(distinct)


def _vector() -> tuple[Any, ...]:
    """A number for each point of ten sweeps, to be summed in its pillar."""
    cells = dynamic_voxelize(scene.sweeps(), (0.2, 0.2, 8), scene.NUSCENES_GRID[1])
    cells = cells[cells[:, 0] >= 0]
    _, distinct, voxel = dynamic_scatter(torch.ones(len(cells), 1), cells)
    return torch.randn(len(cells)), voxel, len(distinct)


def _add_to_vector(src: Tensor, index: Tensor, size: int) -> Tensor:
    return src.new_zeros(size).scatter_add_(0, index, src)


def _by_element() -> tuple[Any, ...]:
    """Each channel has an index of its own."""
    features, voxel, size = indexed_points()
    shifts = 1000 * torch.arange(_CHANNELS)
    return features, (voxel[:, None] + shifts) % size, size


def segments(reduce: str) -> tuple[Any, ...]:
    """As Point Transformer V3 pools its sorted points."""
    features, voxel, size = indexed_points()
    return features, torch.searchsorted(voxel.sort().values, torch.arange(size + 1)), reduce


def _reduce(src: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    places = index.view(len(src), -1).expand_as(src)
    name = f"a{reduce}" if reduce in ("min", "max") else reduce
    return src.new_zeros((size, src.shape[1])).scatter_reduce_(0, places, src, name, include_self=reduce == "sum")


def _index_add(src: Tensor, index: Tensor, size: int) -> Tensor:
    return src.new_zeros((size, *src.shape[1:])).index_add_(0, index, src)


def _softmax(src: Tensor, index: Tensor, size: int) -> Tensor:
    powers = (src - _reduce(src.detach(), index, size, "max").index_select(0, index)).exp()
    return powers / _reduce(powers, index, size, "sum").index_select(0, index)


def _segment_reduce(src: Tensor, starts: Tensor, reduce: str) -> Tensor:
    return torch.segment_reduce(src, reduce, offsets=starts, unsafe=True)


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
    return Workload(
        dynamic_scatter,
        f"six scans, {reduce}",
        lambda: (*points_with_cells(), reduce),
        peers,
        headline=True,
        changing=_ROWS,
    )


def _by_index(function: Any, reduce: str) -> Workload:
    finds_winners = reduce in ("min", "max")  # torch does not.
    peers = [plain("scatter_reduce", functools.partial(_reduce, reduce=reduce), yardstick=finds_winners)]
    if finds_winners:
        peers.append(by_reference(function))
    if reduce == "sum":
        peers.append(plain("index_add_", _index_add))
    return Workload(function, "six scans", indexed_points, tuple(peers), changing=_ROWS)


def _values_alone(case: str, make: Callable[[], tuple[Any, ...]], reduce: str) -> Workload:
    return Workload(
        scatter_reduce,
        f"{case}, {reduce}",
        lambda: (*make(), reduce),
        (plain("scatter_reduce", _reduce),),
        changing=_ROWS,
    )


def _by_segment(reduce: str) -> Workload:
    peers = (plain("segment_reduce", _segment_reduce),)
    return Workload(segment_reduce, f"six scans, {reduce}", functools.partial(segments, reduce), peers)


WORKLOADS = [
    _by_cell("mean"),
    _by_cell("max"),
    _by_index(scatter_add, "sum"),
    Workload(
        scatter_add,
        "one vector",
        _vector,
        (plain("scatter_add_", _add_to_vector), plain("index_add_", _index_add)),
        changing=_ROWS,
    ),
    _by_index(scatter_mean, "mean"),
    _by_index(scatter_max, "max"),
    _by_index(scatter_min, "min"),
    _values_alone("six scans", indexed_points, "max"),
    _values_alone("six scans", indexed_points, "prod"),
    _values_alone("by element", _by_element, "sum"),
    _by_segment("mean"),
    _by_segment("max"),
    Workload(scatter_softmax, "six scans", indexed_points, (plain("scatter_reduce", _softmax),), changing=_ROWS),
    Workload(
        pillars_to_bev,
        "six scans",
        lambda: (*dynamic_scatter(*points_with_cells())[:2], _GRID[1:], _GRID[0]),
        (plain("index_put_", _canvas),),
        changing=_ROWS,
    ),
]
