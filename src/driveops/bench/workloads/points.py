import functools
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Function, Peer, Workload, by_reference, plain
from driveops.ops.points.cylinders.op import cylinder_query
from driveops.ops.points.gathering import gather_points, interpolate_points
from driveops.ops.points.neighbours import ball_query, knn
from driveops.ops.points.sampling import furthest_point_sample, furthest_sample_by_distance
from driveops.ops.points.vector_pooling.op import vector_pool
from driveops.ops.points.voxel_search.op import voxel_query

_KITTI_RANGE = ((0, -40, -3), (70.4, 40, 1))


def search(batch: int, count: int, queries: int) -> tuple[Tensor, Tensor]:
    points = scene.clouds(batch, count)
    return points, gather_points(points, furthest_point_sample(points, queries))


def _fpsample(name: str, function: str, *options: int) -> Peer:
    def prepare(*_: Any) -> Function:
        import fpsample

        sample = functools.partial(getattr(fpsample, function), start_idx=0)
        return lambda points, count: torch.stack(
            [torch.from_numpy(sample(each.numpy(), count, *options)) for each in points]
        )

    return Peer(name, prepare, cpu_f32_only=True, uses_torch=False, checked=False)  # Ties, and its start, differ.


def _kd_tree(query: Function) -> Peer:
    def prepare(*_: Any) -> Function:
        from scipy.spatial import cKDTree

        def search_each(points: Tensor, queries: Tensor, *rest: Any) -> list[Any]:
            return [query(cKDTree(a.numpy()), b.numpy(), *rest) for a, b in zip(points, queries, strict=True)]

        return search_each

    return Peer("cKDTree", prepare, cpu_f32_only=True, uses_torch=False, checked=False)


def _topk(points: Tensor, queries: Tensor, k: int) -> Any:
    return torch.cdist(queries, points).topk(k, largest=False)


def _topk_within(points: Tensor, queries: Tensor, radius: float, samples: int) -> Tensor:
    index = torch.arange(points.shape[1], dtype=points.dtype, device=points.device)
    return index.where(torch.cdist(queries, points) < radius, torch.inf).topk(samples, largest=False).values


def _grasps() -> tuple[Any, ...]:
    """GraspNet's: 1024 directions of approach to a table top of 80 cm × 80 cm."""
    points = torch.rand(2, 20_000, 3) * torch.tensor([0.8, 0.8, 0.1])
    rotations = torch.linalg.qr(torch.randn(2, 1024, 3, 3)).Q.contiguous()
    return points, points[:, :1024].clone(), rotations, 0.05, (-0.02, 0.04), 64


def _topk_in_cylinder(
    points: Tensor, queries: Tensor, rotations: Tensor, radius: float, span: tuple[float, float], samples: int
) -> Tensor:
    along, beside, above = (rotations.mT @ points.mT[:, None] - rotations.mT @ queries[..., None]).unbind(2)
    is_inside = (along > span[0]) & (along < span[1]) & (beside * beside + above * above < radius**2)
    index = torch.arange(points.shape[1], dtype=points.dtype, device=points.device)
    return index.where(is_inside, torch.inf).topk(samples, largest=False).values


def _index(features: Tensor, index: Tensor, weights: Tensor | None = None) -> Tensor:
    rows = index + torch.arange(len(index), device=index.device).view(-1, 1, 1) * features.shape[1]
    found = features.flatten(0, 1).index_select(0, rows.flatten()).view(*index.shape, -1)
    return found if weights is None else (found * weights[..., None]).sum(dim=2)


def _grouping() -> tuple[Any, ...]:
    return torch.randn(16, 2048, 128), knn(*search(16, 2048, 1024), 32)[1]


def _interpolation() -> tuple[Any, ...]:
    distances, index = knn(*search(2, 16_384, 4096)[::-1], 3)
    return torch.randn(2, 4096, 256), index, (-distances).softmax(dim=2)


def _distances() -> tuple[Any, ...]:
    points = scene.clouds(4, 4096)
    return torch.cdist(points, points), 512


def _roi_grid_points(cloud: Tensor, rois: int = 128) -> Tensor:
    """(rois · 6³, 3): a grid in a car's box round each of some points of the (N, 3) cloud."""
    steps = (torch.arange(6) + 0.5) / 6 - 0.5
    offsets = torch.cartesian_prod(steps, steps, steps) * torch.tensor([3.9, 1.6, 1.56])
    return (cloud[torch.randint(len(cloud), (rois, 1))] + offsets).flatten(0, 1)


def voxel_windows(stride: int, radius: float) -> tuple[Any, ...]:
    """Voxel R-CNN's search of one level of its backbone, in a batch of two."""
    side = stride * torch.tensor([0.05, 0.05, 0.1])
    low, high = torch.tensor(_KITTI_RANGE)
    shape = ((high - low) / side).round().long().flip(0)

    def cells_of(batch: Tensor) -> Tensor:
        samples = torch.arange(len(batch)).repeat_interleave(batch.shape[1])
        return torch.cat((samples[:, None], ((batch.flatten(0, 1) - low) / side).floor().long().flip(1)), dim=1)

    clouds = scene.clouds(2, 16_384)
    cells = cells_of(clouds).unique(dim=0)
    cells = cells[((cells[:, 1:] >= 0) & (cells[:, 1:] < shape)).all(dim=1)]
    table = torch.full((2, *shape.tolist()), -1, dtype=torch.int32)
    table[cells.unbind(1)] = torch.arange(len(cells), dtype=torch.int32)
    queries = torch.stack([_roi_grid_points(cloud) for cloud in clouds])
    return (
        (cells[:, 1:].flip(1) + 0.5) * side + low,
        queries.flatten(0, 1),
        cells_of(queries).int(),
        table,
        4,
        radius,
        16,
    )


def _keypoints(radius: float, reduce: str) -> tuple[Any, ...]:
    """PV-RCNN++'s pooling of keypoints at the grid points of its RoIs."""
    keypoints = search(1, 16_384, 4096)[1][0]
    return keypoints, torch.randn(4096, 30), _roi_grid_points(keypoints), radius, 3, reduce


def _pooling(case: str, radius: float, reduce: str) -> Workload:
    make = functools.partial(_keypoints, radius, reduce)
    return Workload(vector_pool, case, make, (by_reference(vector_pool),), coordinates=(0, 2))


def _forward(function: Function, case: str, make: Any, *peers: Peer, headline: bool = False) -> Workload:
    return Workload(function, case, make, peers, ("forward",), headline, coordinates=(0, 1))


# cdist expands the square, which is not exact.
_NEAREST = (
    plain("cdist, topk", _topk, checked=False),
    _kd_tree(lambda tree, queries, k: tree.query(queries, k, workers=torch.get_num_threads())),
)
_WITHIN = (
    plain("cdist, topk", _topk_within, checked=False),
    _kd_tree(lambda tree, queries, radius, _: tree.query_ball_point(queries, radius, workers=torch.get_num_threads())),
)
_SAMPLERS = (_fpsample("fpsample", "fps_sampling"), _fpsample("fpsample kd-line", "bucket_fps_kdline_sampling", 7))

WORKLOADS = [
    _forward(
        furthest_point_sample, "16,384 → 4096", lambda: (scene.clouds(1, 16_384), 4096), *_SAMPLERS, headline=True
    ),
    _forward(
        furthest_point_sample,
        "8 × 4096 → 1024",
        lambda: (scene.clouds(8, 4096), 1024),
        *_SAMPLERS,
        by_reference(furthest_point_sample),
    ),
    _forward(furthest_sample_by_distance, "4 × 4096² → 512", _distances, by_reference(furthest_sample_by_distance)),
    _forward(knn, "8 × 1024 in 4096, k = 32", lambda: (*search(8, 4096, 1024), 32), *_NEAREST, headline=True),
    _forward(knn, "2 × 16,384 in 4096, k = 3", lambda: (*search(2, 16_384, 4096)[::-1], 3), *_NEAREST, headline=True),
    _forward(
        ball_query, "2 × 2048 in 16,384, 0.8 m", lambda: (*search(2, 16_384, 2048), 0.8, 16), *_WITHIN, headline=True
    ),
    _forward(ball_query, "16 × 2048 in 20,000, 0.2 m", lambda: (*search(16, 20_000, 2048), 0.2, 64), *_WITHIN),
    _forward(
        ball_query, "200 × 300 in 300, 50 m", lambda: (*[scene.clouds(200, 300)[..., :2]] * 2, 50.0, 300), *_WITHIN
    ),
    Workload(
        cylinder_query,
        "2 × 1024 in 20,000",
        _grasps,
        (plain("matmul, topk", _topk_in_cylinder, checked=False), by_reference(cylinder_query)),
        ("forward",),
        coordinates=(0, 1, 2),
    ),
    Workload(gather_points, "16 × 1024 × 32 × 128", _grouping, (plain("index_select", _index),)),
    Workload(interpolate_points, "2 × 16,384 × 256", _interpolation, (plain("index_select", _index),)),
    _forward(voxel_query, "2 × 27,648 × 9³ cells, 0.4 m", lambda: voxel_windows(2, 0.4), by_reference(voxel_query)),
    _forward(voxel_query, "2 × 27,648 × 9³ cells, 1.6 m", lambda: voxel_windows(8, 1.6), by_reference(voxel_query)),
    _pooling("27,648 in 4096 × 30, first in 1.6 m", 1.6, "first"),
    _pooling("27,648 in 4096 × 30, mean in 0.8 m", 0.8, "mean"),
]
