"""PAConv's step: each neighbour mixes the outputs of M weight matrices by its own scores."""

import torch
from torch import Tensor

from driveops.core import checks
from driveops.ops.points.gathering import interpolate_points


def assign_score(scores: Tensor, point_features: Tensor, center_features: Tensor, index: Tensor) -> Tensor:
    """``Σₘ scores · (point_features[neighbour, m] − center_features[first neighbour, m])``.

    Args:
        scores: (B, Q, K, M).
        point_features: (B, N, M, O), as is `center_features`.
        index: (B, Q, K) neighbours. One that is out of range gives zeros, and if it is the first, so do all K.

    Returns:
        (B, Q, K, O).
    """
    checks.rank("point_features", point_features, 4, "(B, N, M, O)")
    checks.shape("center_features", center_features, tuple(point_features.shape), "(B, N, M, O)")
    points, matrices = point_features.shape[1:3]
    is_point = (index >= 0) & (index < points)
    exists = (is_point & is_point[..., :1])[..., None]
    matrix = torch.arange(matrices, device=scores.device)

    def mixed(features: Tensor, point: Tensor) -> Tensor:
        rows = torch.where(exists, point[..., None] * matrices + matrix, -1)
        return interpolate_points(features.flatten(1, 2), rows, scores)

    return mixed(point_features, index) - mixed(center_features, index[..., :1])
