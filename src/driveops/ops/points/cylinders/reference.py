"""Brute force. A point's coordinate along an axis a is (Δx·a₀ + Δy·a₁) + Δz·a₂, each step rounded, on every backend."""

from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.ranking import first_hits
from driveops.ops.points.reference import each_chunk, rounded, squared


def limits(points: Tensor, radius: float, span: Sequence[float]) -> tuple[float, float, float]:
    """The start, the stop and the squared radius, rounded as the coordinates are."""
    return rounded(points, span[0]), rounded(points, span[1]), squared(points, radius)[0]


def cylinder_query(
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    samples: int,
    rotations: Tensor,
    radius: float,
    span: Sequence[float],
) -> Tensor:
    indices = torch.full((*queries.shape[:-1], samples), -1, device=points.device)
    start, stop, square = limits(points, radius, span)
    matrices = rotations.detach().flatten(0, -3).to(compute_dtype(points.dtype))
    for rows, first, (x, y, z) in each_chunk(points, queries, counts, query_counts, torch.sub):
        axes = matrices[rows, :, :, None].permute(2, 1, 0, 3)
        along, beside, above = ((x * axis[0] + y * axis[1]) + z * axis[2] for axis in axes)
        found = first_hits((along > start) & (along < stop) & (beside * beside + above * above < square), samples)
        indices.flatten(0, -2)[rows] = torch.where(found < 0, -1, found + first)
    return indices
