"""BEV pooling. As in the models, the points outside the grid have been dropped, and intervals' points sorted."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.bench.workload import plain
from driveops.bench.workloads.adapters.row import empty, row
from driveops.bench.workloads.bev import bevdet_frustum, bevfusion_frustum
from driveops.compat.bevfusion import pooling
from driveops.compat.mx_driving import bev

_FINE, _COARSE = 360, 128  # Cells along a side.


def _inside(cells: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The numbers of the points that are in the grid, and of their cells."""
    _, x, y, z = cells.flatten(0, -2).long().unbind(1)
    points = ((x >= 0) & (x < side) & (y >= 0) & (y < side) & (z == 0)).nonzero()[:, 0]
    return points, (y * side + x)[points]


def _intervals(keys: Tensor) -> tuple[Tensor, Tensor]:
    """The starts and the lengths of the runs."""
    lengths = keys.unique_consecutive(return_counts=True)[1]
    return (lengths.cumsum(0) - lengths).int(), lengths.int()


def _lifted(is_sorted: bool = False) -> tuple[Any, ...]:
    features, _, cells, *_ = bevfusion_frustum()
    points, keys = _inside(cells, _FINE)
    keys, order = keys.sort(stable=True)
    points = points[order] if is_sorted else points
    features, cells = features.flatten(0, -2)[: len(points)], cells.flatten(0, -2)[points]
    return features, cells[:, [2, 1, 3, 0]], *(_intervals(keys) if is_sorted else ()), features, cells


def _ranks() -> tuple[Any, ...]:
    """BEVDet's arguments with the intervals for each pass, and then the native ones."""
    features, depth, cells, rows, _ = bevdet_frustum()
    points, keys = _inside(cells, _COARSE)
    keys, order = keys.sort(stable=True)
    points = points[order]
    ranks = torch.stack((points, rows.flatten()[points], keys)).int()
    by_row = ranks[:, ranks[1].argsort(stable=True)]
    backward_ranks = torch.cat((by_row.flatten(), *_intervals(by_row[1])))
    return depth, features, ranks, *_intervals(keys), backward_ranks, features, depth, cells, rows


def _in_frustum() -> tuple[Any, ...]:
    features, _, cells, *_ = bevfusion_frustum()
    return cells.flatten(1, -2)[..., 1:].contiguous(), features.flatten(1, -2), features, cells


def _native(features: Tensor, cells: Tensor) -> Tensor:
    return driveops.bev_pool(features, driveops.bev_groups(cells, (_FINE, _FINE, 1))).movedim(1, -1)


def _native_with_depth(features: Tensor, depth: Tensor, cells: Tensor, rows: Tensor) -> Tensor:
    groups = driveops.bev_groups(cells, (_COARSE, _COARSE, 1), rows=rows)
    return driveops.bev_pool(features, groups, depth).movedim(1, -1)


def _add_into_planes(points: Tensor, index: Tensor, side: int) -> Tensor:
    sums = points.new_zeros((side * side, points.shape[1])).index_add_(0, index, points)
    return sums.T.contiguous().view(1, -1, 1, side, side)


def _index_add(features: Tensor, geometry: Tensor, *_: Any) -> Tensor:
    return _add_into_planes(features, (geometry[:, 0] * _FINE + geometry[:, 1]).long(), _FINE)


def _index_add_with_depth(depth: Tensor, features: Tensor, ranks: Tensor, *_: Any) -> Tensor:
    weights = depth.flatten().index_select(0, ranks[0]).to(features.dtype)
    points = weights[:, None] * features.flatten(0, -2).index_select(0, ranks[1])
    return _add_into_planes(points, ranks[2].long(), _COARSE)


def _shape(features: Tensor) -> tuple[int, ...]:
    return 1, 1, _COARSE, _COARSE, features.shape[-1]


def _mx_v2(depth: Tensor, features: Tensor, ranks: Tensor, starts: Tensor, lengths: Tensor, _: Tensor) -> Tensor:
    return bev.bev_pool_v2(depth, features, ranks[0], ranks[1], ranks[2], _shape(features), starts, lengths)


def _mx_v3(depth: Tensor, features: Tensor, ranks: Tensor, starts: Tensor, lengths: Tensor, _: Tensor) -> Tensor:
    return bev.bev_pool_v3(depth, features, ranks[0], ranks[1], ranks[2], _shape(features))


def _v2_forward(depth: Tensor, features: Tensor, ranks: Tensor, starts: Tensor, lengths: Tensor, _: Tensor) -> Tensor:
    output = empty(features, _shape(features))
    pooling.bev_pool_v2_forward(depth, features, output, ranks[0], ranks[1], ranks[2], lengths, starts)
    return output


def _v2_backward(grad: Tensor, depth: Tensor, features: Tensor, ranks: Tensor, *rest: Tensor) -> list[Tensor]:
    places, rows, cells = rest[-1][: ranks.numel()].chunk(3)
    starts, lengths = rest[-1][ranks.numel() :].chunk(2)
    found = [empty(depth, depth.shape), empty(features, features.shape)]
    pooling.bev_pool_v2_backward(grad, found[0], found[1], depth, features, places, rows, cells, lengths, starts)
    return found


_SIZES = (1, 1, _FINE, _FINE)
_LIFTED = "BEVFusion's frustum × 80 into 360²"
_BY_DEPTH = plain("index_add_", _index_add_with_depth)

WORKLOADS = [
    row(
        "mx_driving.bev_pool",
        _LIFTED,
        _lifted,
        lambda features, geometry: bev.bev_pool(features, geometry, *_SIZES),
        _native,
        plain("index_add_", _index_add),
        trains=True,
        checked=False,
        changing=(0, 1, 2, 3),
    ),
    *[
        row(name, "BEVDet", _ranks, pool, _native_with_depth, _BY_DEPTH, trains=True, checked=False, coordinates=(0, 7))
        for name, pool in (("mx_driving.bev_pool_v2", _mx_v2), ("mx_driving.bev_pool_v3", _mx_v3))
    ],
    row(
        "mx_driving.npu_voxel_pooling_train",
        _LIFTED,
        _in_frustum,
        lambda cells, features: bev.npu_voxel_pooling_train(cells, features, (_FINE, _FINE, 1)).movedim(1, -1),
        lambda features, cells: _native(features, cells).squeeze(1),
    ),
    row(
        "bevfusion.bev_pool",
        _LIFTED,
        lambda: _lifted(is_sorted=True),
        lambda features, cells, starts, lengths: pooling.bev_pool_forward(features, cells, lengths, starts, *_SIZES),
        _native,
        backward=lambda grad, _, cells, starts, lengths: [
            pooling.bev_pool_backward(grad, cells, lengths, starts, *_SIZES)
        ],
    ),
    row("bevfusion.bev_pool_v2", "BEVDet", _ranks, _v2_forward, _native_with_depth, backward=_v2_backward),
]
