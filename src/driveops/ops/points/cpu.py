from driveops.ops.points.cpu_neighbours import ball_query, knn
from driveops.ops.points.cpu_sampling import furthest_point_sample, furthest_sample_by_distance

__all__ = ["ball_query", "furthest_point_sample", "furthest_sample_by_distance", "knn"]
