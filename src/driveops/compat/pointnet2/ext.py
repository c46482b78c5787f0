"""The entry points, which return new tensors. Features are (B, C, N), and indices int32."""

import math

import torch
from torch import Tensor

from driveops.compat.shared import batched_points
from driveops.compat.shared import points as pointnet
from driveops.core import checks
from driveops.ops.points.library_sampling import PAST_PADDING

__all__ = [
    "ball_query",
    "furthest_point_sampling",
    "gather_points",
    "gather_points_grad",
    "group_points",
    "group_points_grad",
    "three_interpolate",
    "three_interpolate_grad",
    "three_nn",
]


def furthest_point_sampling(xyz: Tensor, samples: int) -> Tensor:
    checks.tensors(xyz=xyz)
    return PAST_PADDING.call(xyz, checks.integer("samples", samples, 0))


def ball_query(centres: Tensor, xyz: Tensor, radius: float, samples: int) -> Tensor:
    return batched_points.find_in_balls(centres, xyz, radius, samples).int()


def three_nn(queries: Tensor, known: Tensor) -> list[Tensor]:
    squares, index = batched_points.find_three_nearest(queries, known)
    return [squares.to(queries.dtype), index.int()]


def group_points(features: Tensor, idx: Tensor) -> Tensor:
    return pointnet.group_points(features, idx)


def group_points_grad(grad: Tensor, idx: Tensor, points: int) -> Tensor:
    grad_features = _zero_gradient(grad, points)
    batched_points.group_points_backward(grad, idx, grad_features)
    return grad_features


gather_points = group_points
gather_points_grad = group_points_grad


def three_interpolate(features: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return pointnet.three_interpolate(features, idx, weight)


def three_interpolate_grad(grad: Tensor, idx: Tensor, weight: Tensor, points: int) -> Tensor:
    grad_features = _zero_gradient(grad, points)
    batched_points.three_interpolate_backward(grad, idx, weight, grad_features)
    return grad_features


def _zero_gradient(grad: Tensor, points: int) -> Tensor:
    """(B, C, points), for a (B, C, …) gradient."""
    shape = (*grad.shape[:2], checks.integer("the number of points", points, 0))
    checks.fits_memory("the number of points", math.prod(shape) * grad.element_size())
    return torch.zeros(shape, dtype=grad.dtype, device=grad.device)
