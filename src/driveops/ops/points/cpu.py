from driveops.ops.points.cpu_ball_query import ball_query
from driveops.ops.points.cpu_knn import knn
from driveops.ops.points.cpu_sampling import furthest_point_sample, furthest_sample_by_distance

__all__ = ["ball_query", "furthest_point_sample", "furthest_sample_by_distance", "knn"]
