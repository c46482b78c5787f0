"""Furthest point sampling with the ties of mmcv's CUDA kernel."""

from torch import Tensor

from driveops.core import checks
from driveops.ops.points.library_sampling import WITH_TREE_TIES


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    checks.rank("points_xyz", points_xyz, 3, "(B, N, 3)")
    return WITH_TREE_TIES.call(points_xyz, checks.integer("num_points", num_points, 0), False)


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    checks.rank("points_dist", points_dist, 3, "(B, N, N)")
    checks.shape("points_dist", points_dist, (*points_dist.shape[:2], points_dist.shape[1]), "(B, N, N)")
    return WITH_TREE_TIES.call(points_dist, checks.integer("num_points", num_points, 0), True)
