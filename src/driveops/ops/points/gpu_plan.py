from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import GpuPlan, block_for, launch
from driveops.core.platform import Platform
from driveops.ops._shared.scans import count_scans


def furthest_point_sample(platform: Platform, points: Tensor, _: int, counts: Tensor | None) -> GpuPlan:
    """Few programs run, so each may have all the registers, which the launcher grants to a plan with two stages."""
    block = block_for(points.shape[-2], 4096, 128)
    return launch(count_scans(points, counts), platform, max(1, block // 512), 2, POINTS=block)


def furthest_sample_by_distance(platform: Platform, distances: Tensor, samples: int) -> GpuPlan:
    return furthest_point_sample(platform, distances, samples, None)


def knn(platform: Platform, points: Tensor, queries: Tensor, _: Any, __: Any, k: int) -> GpuPlan:
    """One warp a query, so that choosing among its candidates needs no barrier."""
    return launch(queries.shape[:-1].numel() if k else 0, platform, 1, POINTS=128, SLOTS=block_for(k, 1024, 32))


def ball_query(
    platform: Platform, points: Tensor, queries: Tensor, _: Any, __: Any, samples: int, *rest: Any
) -> GpuPlan:
    return launch(queries.shape[:-1].numel() if samples else 0, platform, 1, POINTS=256)
