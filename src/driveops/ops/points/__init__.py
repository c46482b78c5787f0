"""Sampling, searching and gathering in point clouds."""

from driveops.ops.points import any_dimension, library_sampling  # noqa: F401  # An exported program may call them.
from driveops.ops.points.cylinders.op import cylinder_query
from driveops.ops.points.gathering import gather_points, interpolate_points
from driveops.ops.points.neighbours import ball_query, knn, radius_query
from driveops.ops.points.planes import op as _planes  # noqa: F401  # Likewise.
from driveops.ops.points.sampling import furthest_point_sample, furthest_sample_by_distance
from driveops.ops.points.stacks import op as _stacks  # noqa: F401  # Likewise.
from driveops.ops.points.vector_pooling.op import vector_pool
from driveops.ops.points.voxel_search.op import voxel_query

__all__ = [
    "ball_query",
    "cylinder_query",
    "furthest_point_sample",
    "furthest_sample_by_distance",
    "gather_points",
    "interpolate_points",
    "knn",
    "radius_query",
    "vector_pool",
    "voxel_query",
]
