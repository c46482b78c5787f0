"""Point operators with PointNet++'s conventions: channels first, int32 indices, and 0 for none."""

import torch
from torch import Tensor

import driveops
from driveops.compat.shared.boxes import with_open_sides
from driveops.compat.shared.outputs import check_output, fill_by
from driveops.core import checks
from driveops.ops._shared.boxes.table import check_boxes
from driveops.ops._shared.links.gathering import links_of_runs, rows_of
from driveops.ops._shared.links.op import SUM_LINKS
from driveops.ops.points.assign_score import assign_score
from driveops.ops.points.planes.op import gather_planes
from driveops.ops.roi.op import FIRST_POINTS

_FURTHEST_NEIGHBOUR = 1e5


def furthest_point_sample(points_xyz: Tensor, num_points: int) -> Tensor:
    return driveops.furthest_point_sample(points_xyz, num_points).clamp(min=0).int()


def furthest_point_sample_with_dist(points_dist: Tensor, num_points: int) -> Tensor:
    return driveops.furthest_sample_by_distance(points_dist, num_points).clamp(min=0).int()


def knn(k: int, xyz: Tensor, center_xyz: Tensor | None = None, transposed: bool = False) -> Tensor:
    clouds = [each.mT if transposed else each for each in (xyz, xyz if center_xyz is None else center_xyz)]
    points, queries = (each.float() if each.itemsize == 2 else each for each in clouds)
    distances, index = driveops.knn(points, queries, k)
    return index.where(distances < _FURTHEST_NEIGHBOUR, 0).mT.to(torch.int32, memory_format=torch.contiguous_format)


def three_nn(target: Tensor, source: Tensor) -> tuple[Tensor, Tensor]:
    distances, index = driveops.knn(source, target, 3)
    return distances, index.clamp(min=0).int()


def group_points(features: Tensor, indices: Tensor) -> Tensor:
    """(B, C, N) at (B, …) to (B, C, …)."""
    return gather_planes(features, indices, None)


def three_interpolate(features: Tensor, indices: Tensor, weight: Tensor) -> Tensor:
    return gather_planes(features, indices, weight)


def assign_score_withk(
    scores: Tensor, point_features: Tensor, center_features: Tensor, knn_idx: Tensor, aggregate: str = "sum"
) -> Tensor:
    checks.one_of("aggregate", aggregate, ("sum",))
    scored = assign_score(scores, point_features, center_features, knn_idx).movedim(-1, 1)
    return scored.clone(memory_format=torch.contiguous_format)  # Callers overwrite it.


@torch.no_grad()
def roipoint_pool3d(
    points: Tensor, point_features: Tensor, boxes3d: Tensor, num_sampled_points: int = 512
) -> tuple[Tensor, Tensor]:
    """(B, M, samples, 3 + C), and (B, M) flags for the empty boxes."""
    boxes = open_boxes(boxes3d)
    table, index, empties = _first_points(points, point_features, boxes, num_sampled_points, from_floor=True)
    return driveops.gather_points(table, index), empties


def open_boxes(boxes3d: Tensor) -> Tensor:
    check_boxes("boxes3d", boxes3d, (7,), (3,), "B, M")
    return with_open_sides(boxes3d)


def fill_with_first_points(
    points: Tensor, point_features: Tensor, boxes: Tensor, pooled: Tensor, is_empty: Tensor, from_floor: bool
) -> None:
    """As `roipoint_pool3d`, for an extension."""
    checks.rank("pooled", pooled, 4, "(B, M, S, 3 + C)")
    table, index, empties = _first_points(points, point_features, boxes, pooled.shape[2], from_floor)
    check_output("is_empty", is_empty, tuple(empties.shape), empties.dtype)
    links = links_of_runs(table, None, rows_of(table, index, least_axes=1), index.shape)
    fill_by(SUM_LINKS, links, (*index.shape, table.shape[2]), pooled=pooled)
    is_empty.copy_(empties)


@torch.no_grad()
def _first_points(
    points: Tensor, point_features: Tensor, boxes: Tensor, samples: int, from_floor: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The (B, N, 3 + C) rows, which of them each box takes, and the flags. With `from_floor`, z is a box's bottom."""
    samples = checks.integer("num_sampled_points", samples, 1)
    checks.rank("points", points, 3, "(B, N, 3)")
    checks.shape("point_features", point_features, (*points.shape[:2], *point_features.shape[-1:]), "(B, N, C)")
    index, counts = FIRST_POINTS.call(points, boxes, samples, from_floor)
    return torch.cat((points, point_features), dim=-1), index, (counts == 0).int()
