import torch
from torch import Tensor

import driveops
from driveops.compat.shared import points as pointnet
from driveops.compat.shared.names import deprecated, function_class
from driveops.core import checks
from driveops.ops._shared import scans
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.points.any_dimension import IN_ANY_DIMENSION
from driveops.ops.points.library_sampling import IN_HALF


def furthest_point_sampling(point_xyz: Tensor, num_points: int) -> Tensor:
    """f16 is computed in f16, and bf16 in f32."""
    if point_xyz.dtype is torch.float16:
        return IN_HALF.call(point_xyz, checks.integer("num_points", num_points, 0))
    return pointnet.furthest_point_sample(point_xyz, num_points)


def radius(x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, r: float, max_num_neighbors: int) -> Tensor:
    checks.rank("x", x, 2, "(N, D)")
    checks.shape("y", y, (*y.shape[:1], x.shape[1]), "(M, D)")
    most = min(checks.integer("max_num_neighbors", max_num_neighbors, minimum=0), len(x))
    counts = ptr_x.diff()
    query_counts = ptr_y.diff()
    if x.shape[1] > 3:
        return _radius_in_any_space(x, y, counts, query_counts, float(r), most)
    if x.shape[1] < 3:
        x, y = (torch.nn.functional.pad(each, (0, 3 - each.shape[1])) for each in (x, y))
    return torch.stack(driveops.radius_query(x, y, abs(r), most, counts=counts, query_counts=query_counts)).int()


@outside_graphs
def _radius_in_any_space(x: Tensor, y: Tensor, counts: Tensor, query_counts: Tensor, r: float, most: int) -> Tensor:
    scans.check_search(x, y, counts, query_counts)
    scans.validate_counts("the steps of ptr_x", x, counts)
    scans.validate_counts("the steps of ptr_y", y, query_counts)
    return IN_ANY_DIMENSION.call(x, y, counts, query_counts, most, r).int()


furthest_point_sample_with_dist = pointnet.furthest_point_sample_with_dist
knn = pointnet.knn
three_nn = pointnet.three_nn
three_interpolate = pointnet.three_interpolate
assign_score_withk = pointnet.assign_score_withk
group_points = pointnet.group_points
npu_furthest_point_sampling = deprecated("npu_furthest_point_sampling", furthest_point_sampling)
npu_group_points = deprecated("npu_group_points", group_points)
ThreeInterpolateFunction = function_class("ThreeInterpolateFunction", three_interpolate)
AdsGroupPoints = function_class("AdsGroupPoints", group_points)
