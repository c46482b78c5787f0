import torch
from torch import Tensor

import driveops
from driveops.compat.shared import points as pointnet
from driveops.compat.shared.names import deprecated, function_class
from driveops.ops.ranking import first_hits, row_chunks


def furthest_point_sampling(point_xyz: Tensor, num_points: int) -> Tensor:
    return pointnet.furthest_point_sample(point_xyz, num_points)


def radius(x: Tensor, y: Tensor, ptr_x: Tensor, ptr_y: Tensor, r: float, max_num_neighbors: int) -> Tensor:
    if x.shape[1] > 3:
        return _radius_in_any_space(x, y, ptr_x.tolist(), ptr_y.tolist(), r, max_num_neighbors)
    x, y = (torch.nn.functional.pad(each, (0, 3 - each.shape[1])) for each in (x, y))
    counts = {"counts": ptr_x.diff(), "query_counts": ptr_y.diff()}
    return torch.stack(driveops.radius_query(x, y, abs(r), min(max_num_neighbors, len(x)), **counts)).int()


def _radius_in_any_space(x: Tensor, y: Tensor, starts: list[int], y_starts: list[int], r: float, most: int) -> Tensor:
    edges = [x.new_empty((2, 0), dtype=torch.int64)]
    for first, stop, y_first, y_stop in zip(starts, starts[1:], y_starts, y_starts[1:], strict=False):
        scan = x[first:stop]
        for rows in row_chunks(y_first, min(y_stop, len(y)), scan.numel()):
            found = first_hits((y[rows, None] - scan).square().sum(dim=2) < r * r, min(most, len(scan)))
            query, slot = (found >= 0).nonzero().unbind(1)
            edges.append(torch.stack((query + rows.start, found[query, slot] + first)))
    return torch.cat(edges, dim=1).int()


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
