"""Keyword arguments that only repeat the tensors' sizes are ignored."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.mmcv import sampling
from driveops.compat.shared import points as pointnet
from driveops.compat.shared.names import gradients_by_autograd
from driveops.compat.shared.outputs import add_to, fill
from driveops.core import checks
from driveops.ops.points.gathering_backward import features_gradient
from driveops.ops.points.neighbours import query_shell


def furthest_point_sampling_forward(points: Tensor, temp: Tensor, output: Tensor, *_: int, **__: int) -> None:
    fill(output=(output, sampling.furthest_point_sample(points, output.shape[-1])))


def furthest_point_sampling_with_dist_forward(
    distances: Tensor, temp: Tensor, output: Tensor, *_: int, **__: int
) -> None:
    fill(output=(output, sampling.furthest_point_sample_with_dist(distances, output.shape[-1])))


def knn_forward(xyz: Tensor, new_xyz: Tensor, idx: Tensor, dist2: Tensor, *_: int, **__: int) -> None:
    distances, index = driveops.knn(xyz, new_xyz, idx.shape[-1])
    fill(idx=(idx, index.clamp(min=0)), dist2=(dist2, distances.square()))


def three_nn_forward(target: Tensor, source: Tensor, dist2: Tensor, idx: Tensor, *_: int, **__: int) -> None:
    knn_forward(source, target, idx, dist2)


def ball_query_forward(
    new_xyz: Tensor,
    xyz: Tensor,
    idx: Tensor,
    b: int,
    n: int,
    m: int,
    min_radius: float,
    max_radius: float,
    nsample: int,
) -> None:
    found = query_shell(xyz, new_xyz, max_radius, nsample, min_radius, None, None, with_centre=True)
    fill(idx=(idx, found.where(found >= 0, found[..., :1]).clamp(min=0)))


def stack_ball_query_forward(
    new_xyz: Tensor, new_counts: Tensor, xyz: Tensor, counts: Tensor, idx: Tensor, max_radius: float, nsample: int
) -> None:
    """Indices count from their scan's first point. A row without a hit is (−1, 0, 0, …)."""
    found = driveops.ball_query(xyz, new_xyz, max_radius, nsample, counts=counts, query_counts=new_counts)
    first, _ = _scans(counts, new_counts, len(new_xyz))
    within_scan = (found.where(found >= 0, found[:, :1]) - first).clamp(min=0)
    within_scan[:, :1].masked_fill_(found[:, :1] < 0, -1)
    fill(idx=(idx, within_scan))


def group_points_forward(features: Tensor, indices: Tensor, output: Tensor, *_: int, **__: int) -> None:
    fill(output=(output, driveops.gather_points(features.mT, indices).movedim(-1, 1)))


def group_points_backward(grad: Tensor, indices: Tensor, grad_features: Tensor, *_: int, **__: int) -> None:
    checks.shape("grad", grad, (*grad_features.shape[:2], *indices.shape[1:]), "(B, C, …)")
    _spread(grad, indices, None, grad_features)


def gather_points_forward(*arguments: Any, **sizes: Any) -> None:
    group_points_forward(*arguments, **sizes)


def gather_points_backward(*arguments: Any, **sizes: Any) -> None:
    group_points_backward(*arguments, **sizes)


def stack_group_points_forward(
    features: Tensor, counts: Tensor, indices: Tensor, index_counts: Tensor, output: Tensor, *_: int, **__: int
) -> None:
    fill(output=(output, driveops.gather_points(features, _stacked_rows(indices, counts, index_counts)).mT))


def stack_group_points_backward(
    grad: Tensor, indices: Tensor, index_counts: Tensor, counts: Tensor, grad_features: Tensor, *_: int, **__: int
) -> None:
    rows = _stacked_rows(indices, counts, index_counts)
    sums = driveops.scatter_add(grad.mT.flatten(0, 1), rows.flatten(), len(grad_features))
    add_to(grad_features=(grad_features, sums))


def three_interpolate_forward(
    features: Tensor, indices: Tensor, weight: Tensor, output: Tensor, *_: int, **__: int
) -> None:
    fill(output=(output, driveops.interpolate_points(features.mT, indices, weight).mT))


def three_interpolate_backward(
    grad: Tensor, indices: Tensor, weight: Tensor, grad_features: Tensor, *_: int, **__: int
) -> None:
    checks.shape("grad", grad, (*grad_features.shape[:2], *indices.shape[1:-1]), "(B, C, M)")
    _spread(grad, indices, weight, grad_features)


def assign_score_withk_forward(
    points: Tensor, centers: Tensor, scores: Tensor, knn_idx: Tensor, output: Tensor, **_: int
) -> None:
    """mmcv sums, whichever aggregation it is asked for."""
    fill(output=(output, pointnet.assign_score_withk(scores, points, centers, knn_idx)))


def assign_score_withk_backward(
    grad: Tensor,
    points: Tensor,
    centers: Tensor,
    scores: Tensor,
    knn_idx: Tensor,
    grad_points: Tensor,
    grad_centers: Tensor,
    grad_scores: Tensor,
    **_: int,
) -> None:
    found = gradients_by_autograd(pointnet.assign_score_withk, grad, scores, points, centers, knn_idx, of=3)
    add_to(
        grad_scores=(grad_scores, found[0]), grad_points=(grad_points, found[1]), grad_centers=(grad_centers, found[2])
    )


def _spread(grad: Tensor, indices: Tensor, weights: Tensor | None, grad_features: Tensor) -> None:
    """Adds a (B, C, …) gradient to the (B, C, N) features that were read at `indices`."""
    checks.rank("grad_features", grad_features, 3, "(B, C, N)")
    batch, _, points = grad_features.shape
    checks.shape("indices", indices, (batch, *indices.shape[1:]), "(B, …)")
    add_to(grad_features=(grad_features, features_gradient(grad.movedim(1, -1), indices, weights, points).mT))


def _scans(counts: Tensor, row_counts: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """For each of the stacked rows, as columns: its scan's first point, and how many points that has."""
    checks.shape("the counts of the queries", row_counts, (len(counts),), "(B,)")
    if rows and not len(counts):
        raise ValueError(f"the counts must name at least one scan for the {rows} rows, got none")
    scan = torch.searchsorted(row_counts.cumsum(0), torch.arange(rows, device=counts.device), right=True)
    scan = scan.clamp(max=len(counts) - 1)[:, None]
    return (counts.cumsum(0) - counts)[scan], counts[scan]


def _stacked_rows(indices: Tensor, counts: Tensor, index_counts: Tensor) -> Tensor:
    checks.rank("indices", indices, 2, "(M, S)")
    first, size = _scans(counts, index_counts, len(indices))
    return torch.where((indices >= 0) & (indices < size), indices + first, -1)
