from typing import Any

from torch import Tensor

from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform
from driveops.ops._shared.scans import count_scans, plan_scans

_WORK_PER_QUERY = 512
_WORK_PER_NEIGHBOUR = 16


def furthest_point_sample(platform: Platform, points: Tensor, samples: int, counts: Tensor | None) -> Plan:
    return plan_scans(count_scans(points, counts), points.shape[:-1].numel(), platform)


def furthest_sample_by_distance(platform: Platform, distances: Tensor, samples: int) -> Plan:
    """Distances have a row for each point too."""
    return furthest_point_sample(platform, distances, samples, counts=None)


def knn(
    platform: Platform,
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    neighbours: int,
    *_: Any,
) -> Plan:
    query_count = queries.shape[:-1].numel() if neighbours else 0
    return streaming_plan("query", query_count, _WORK_PER_QUERY + _WORK_PER_NEIGHBOUR * neighbours, platform)


ball_query = knn
