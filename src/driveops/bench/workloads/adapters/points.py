"""Sampling, searching, grouping and interpolation, at the sizes of PointRCNN, VoteNet and PV-RCNN."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.bench import scene
from driveops.bench.workload import Function, Workload
from driveops.bench.workloads.adapters.row import empty, row, zeros
from driveops.bench.workloads.points import search, voxel_windows
from driveops.compat.mmcv import ext_points
from driveops.compat.mx_driving import points as mx
from driveops.compat.pcdet import ext_batch, ext_stack
from driveops.compat.pointnet2 import ext as pointnet2
from driveops.compat.torch_cluster import sampling, searches

_SAMPLES = 4096
_RADIUS, _SLOTS = 0.8, 16


def _indices(like: Tensor, *shape: int) -> Tensor:
    return empty(like, shape, torch.int32)


def _clouds(queries: int = 1024) -> tuple[Tensor, Tensor]:
    return search(2, 16_384, queries)


def _stacks(count: int = 1024) -> tuple[Tensor, ...]:
    points, queries = _clouds(count)
    counts = [torch.tensor([each.shape[1]] * 2).int() for each in (points, queries)]
    return points.flatten(0, 1), queries.flatten(0, 1), *counts


def _batches(count: int = 1024) -> tuple[Tensor, ...]:
    """torch_cluster's form, and then the native one."""
    points, queries, counts, query_counts = _stacks(count)
    numbers = [torch.repeat_interleave(each.long()) for each in (counts, query_counts)]
    return points, queries, *numbers, points, queries, counts, query_counts


def _grouping(channels: int) -> tuple[Tensor, ...]:
    features, index = torch.randn(4, 2048, channels), driveops.knn(*search(4, 2048, 1024), 32).indices
    return features.mT.contiguous(), index.int(), features, index


def _interpolation() -> tuple[Tensor, ...]:
    distances, index = driveops.knn(*search(2, 16_384, 4096)[::-1], 3)
    features, weights = torch.randn(2, 4096, 256), (-distances).softmax(dim=2)
    return features.mT.contiguous(), index.int(), weights, features, index, weights


def _stacked_grouping() -> tuple[Tensor, ...]:
    points, queries = search(2, 16_384, 4096)
    features, index = torch.randn(2, 16_384, 32), driveops.knn(points, queries, _SLOTS).indices
    counts = [torch.tensor([each.shape[1]] * 2).int() for each in (points, queries)]
    return features.flatten(0, 1), counts[0], index.flatten(0, 1).int(), counts[1], features, index


def _stacked_interpolation() -> tuple[Tensor, ...]:
    *_, features, index, weights = _interpolation()
    return features[0], index[0].int(), weights[0]


def _mmcv_sample(points: Tensor) -> Tensor:
    taken = _indices(points, len(points), _SAMPLES)
    ext_points.furthest_point_sampling_forward(points, points, taken)
    return taken


def _stack_sample(points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor) -> Tensor:
    taken = _indices(points, len(queries))
    ext_stack.stack_farthest_point_sampling_wrapper(points, points, counts, taken, query_counts)
    return taken


def _mmcv_knn(points: Tensor, queries: Tensor) -> list[Tensor]:
    shape = (*queries.shape[:2], _SLOTS)
    index, squares = _indices(points, *shape), empty(points, shape)
    ext_points.knn_forward(points, queries, index, squares)
    return [index, squares]


def _mmcv_three_nn(queries: Tensor, known: Tensor) -> list[Tensor]:
    index, squares = _indices(queries, *queries.shape), empty(queries, queries.shape)
    ext_points.three_nn_forward(queries, known, squares, index)
    return [index, squares]


def _stack_three_nn(queries: Tensor, known: Tensor, query_counts: Tensor, counts: Tensor) -> list[Tensor]:
    index, squares = _indices(queries, *queries.shape), empty(queries, queries.shape)
    ext_stack.three_nn_wrapper(queries, query_counts, known, counts, squares, index)
    return [index, squares]


def _mmcv_ball(points: Tensor, queries: Tensor) -> Tensor:
    index = _indices(points, *queries.shape[:2], _SLOTS)
    ext_points.ball_query_forward(queries, points, index, 0, 0, 0, 0.0, _RADIUS, _SLOTS)
    return index


def _stack_ball(points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor) -> Tensor:
    index = _indices(points, len(queries), _SLOTS)
    ext_stack.ball_query_wrapper(0, 0, _RADIUS, _SLOTS, queries, query_counts, points, counts, index)
    return index


def _voxel_query(
    points: Tensor, queries: Tensor, cells: Tensor, table: Tensor, reach: int, radius: float, samples: int
) -> Tensor:
    index = _indices(points, len(queries), samples)
    ext_stack.voxel_query_wrapper(
        0, 0, 0, 0, samples, radius, reach, reach, reach, queries, points, cells, table, index
    )
    return index


def _group(features: Tensor, index: Tensor) -> Tensor:
    output = empty(features, (*features.shape[:2], *index.shape[1:]))
    ext_points.group_points_forward(features, index, output)
    return output


def _group_backward(grad: Tensor, features: Tensor, index: Tensor) -> list[Tensor]:
    found = zeros(features)
    ext_points.group_points_backward(grad, index, found)
    return [found]


def _interpolate(features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    output = empty(features, (*features.shape[:2], index.shape[1]))
    ext_batch.three_interpolate_wrapper(0, 0, 0, 0, features, index, weights, output)
    return output


def _interpolate_backward(grad: Tensor, features: Tensor, index: Tensor, weights: Tensor) -> list[Tensor]:
    found = zeros(features)
    ext_batch.three_interpolate_grad_wrapper(0, 0, 0, 0, grad, index, weights, found)
    return [found]


def _stack_group(features: Tensor, counts: Tensor, index: Tensor, index_counts: Tensor) -> Tensor:
    output = empty(features, (len(index), features.shape[1], index.shape[1]))
    ext_stack.group_points_wrapper(0, 0, 0, 0, features, counts, index, index_counts, output)
    return output


def _stack_group_backward(
    grad: Tensor, features: Tensor, counts: Tensor, index: Tensor, index_counts: Tensor
) -> list[Tensor]:
    found = zeros(features)
    ext_stack.group_points_grad_wrapper(0, 0, 0, 0, 0, grad, index, index_counts, counts, found)
    return [found]


def _stack_interpolate(features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    output = empty(features, (len(index), features.shape[1]))
    ext_stack.three_interpolate_wrapper(features, index, weights, output)
    return output


def _stack_interpolate_backward(grad: Tensor, features: Tensor, index: Tensor, weights: Tensor) -> list[Tensor]:
    found = zeros(features)
    ext_stack.three_interpolate_grad_wrapper(grad, index, weights, found)
    return [found]


def _native_interpolate(features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    return driveops.interpolate_points(features, index, weights.detach())


def _in_stacks(function: Function, *settings: Any) -> Function:
    return lambda a, b, counts, query_counts: function(a, b, *settings, counts=counts, query_counts=query_counts)


def _index_row(name: str, case: str, make: Any, adapter: Function, native: Function) -> Workload:
    """The libraries' indices have another dtype, and another value for none."""
    return row(name, case, make, adapter, native, checked=False, coordinates=tuple(range(8)))


def _sampling_row(name: str, adapter: Function) -> Workload:
    def native(points: Tensor) -> Tensor:
        return driveops.furthest_point_sample(points, _SAMPLES)

    return _index_row(name, "16,384 → 4096", lambda: (scene.clouds(1, 16_384),), adapter, native)


def _sample_stacks(points: Tensor, queries: Tensor, counts: Tensor, _: Tensor) -> Tensor:
    return driveops.furthest_point_sample(points, len(queries) // len(counts), counts=counts)


def _planes_row(name: str, case: str, make: Any, adapter: Function, native: Function, **options: Any) -> Workload:
    """The native call has its own layout."""
    return row(name, case, make, adapter, native, checked=False, trains=True, **options)


_SEARCH = "2 × 1024 in 16,384"
_THREE = "2 × 16,384 in 1024"
_GROUPS = "4 × 1024 × 32 × 128"
_UPSAMPLING = "2 × 16,384 × 256"

WORKLOADS = [
    _sampling_row("mmcv.furthest_point_sampling", _mmcv_sample),
    _sampling_row("mx_driving.furthest_point_sampling", lambda points: mx.furthest_point_sampling(points, _SAMPLES)),
    _sampling_row("pointnet2.furthest_point_sampling", lambda xyz: pointnet2.furthest_point_sampling(xyz, _SAMPLES)),
    _index_row(
        "pcdet.stack_farthest_point_sampling", "2 × 16,384 → 2048", lambda: _stacks(2048), _stack_sample, _sample_stacks
    ),
    _index_row(
        "torch_cluster.fps",
        "2 × 16,384 → 2048",
        lambda: _batches(2048),
        lambda points, queries, batch, _: sampling.fps(points, batch, 1 / 8, random_start=False),
        _sample_stacks,
    ),
    _index_row("mmcv.knn", _SEARCH, _clouds, _mmcv_knn, lambda *clouds: driveops.knn(clouds[0], clouds[1], _SLOTS)),
    _index_row(
        "mx_driving.knn",
        _SEARCH,
        _clouds,
        lambda points, queries: mx.knn(_SLOTS, points, queries),
        lambda points, queries: driveops.knn(points, queries, _SLOTS),
    ),
    _index_row(
        "torch_cluster.knn",
        _SEARCH,
        _batches,
        lambda points, queries, batch, query_batch: searches.knn(points, queries, _SLOTS, batch, query_batch),
        _in_stacks(driveops.knn, _SLOTS),
    ),
    _index_row("mmcv.three_nn", _THREE, _clouds, _mmcv_three_nn, lambda dense, few: driveops.knn(few, dense, 3)),
    _index_row(
        "pcdet.stack_three_nn",
        _THREE,
        _stacks,
        _stack_three_nn,
        lambda dense, few, many, counts: driveops.knn(few, dense, 3, counts=counts, query_counts=many),
    ),
    _index_row(
        "mmcv.ball_query", _SEARCH, _clouds, _mmcv_ball, lambda a, b: driveops.ball_query(a, b, _RADIUS, _SLOTS)
    ),
    _index_row(
        "pcdet.stack_ball_query", _SEARCH, _stacks, _stack_ball, _in_stacks(driveops.ball_query, _RADIUS, _SLOTS)
    ),
    _index_row(
        "torch_cluster.radius",
        _SEARCH,
        _batches,
        lambda points, queries, batch, others: searches.radius(points, queries, _RADIUS, batch, others, _SLOTS),
        _in_stacks(driveops.radius_query, _RADIUS, _SLOTS),
    ),
    _index_row(
        "pcdet.voxel_query", "2 × 27,648, 1.6 m", lambda: voxel_windows(8, 1.6), _voxel_query, driveops.voxel_query
    ),
    _planes_row(
        "mmcv.group_points", _GROUPS, lambda: _grouping(128), _group, driveops.gather_points, backward=_group_backward
    ),
    _planes_row("mx_driving.group_points", _GROUPS, lambda: _grouping(128), mx.group_points, driveops.gather_points),
    row(
        "pointnet2.group_points",
        "4 × 1024 × 32 × 3",
        lambda: _grouping(3),
        pointnet2.group_points,
        lambda features, index: driveops.gather_points(features, index).movedim(-1, 1),
    ),
    _planes_row(
        "pcdet.stack_group_points",
        "8192 × 16 × 32",
        _stacked_grouping,
        _stack_group,
        driveops.gather_points,
        backward=_stack_group_backward,
    ),
    _planes_row(
        "pcdet.three_interpolate",
        _UPSAMPLING,
        _interpolation,
        _interpolate,
        _native_interpolate,
        backward=_interpolate_backward,
    ),
    row(
        "pcdet.stack_three_interpolate",
        "16,384 × 256",
        _stacked_interpolation,
        _stack_interpolate,
        _native_interpolate,
        backward=_stack_interpolate_backward,
    ),
]
