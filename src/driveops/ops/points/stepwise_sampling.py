"""Furthest point sampling in plain PyTorch, for models that were trained with other arithmetic or other ties."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from driveops.core import checks


def furthest_point_sample_in_half(points: Tensor, samples: int) -> Tensor:
    """(B, N, 3) f16 points to (B, samples) int64 indices.

    Each difference, square and sum is rounded to f16. So all distances from 256 on are infinite and tie, and ties go
    to the lowest index.
    """
    checks.rank("points", points, 3, "(B, N, 3)")
    checks.shape("points", points[..., :3], (*points.shape[:2], 3), "(B, N, 3)")
    xyz = points.detach()[..., :3].movedim(2, 0).contiguous()
    scan = torch.arange(len(points), device=points.device)

    def distances_from(last: Tensor) -> Tensor:
        differences = xyz - xyz[:, scan, last, None]
        x, y, z = differences * differences
        return x + y + z

    return _sample(points, samples, distances_from)


def furthest_sample_in_order(distances: Tensor, samples: int, order: Tensor) -> Tensor:
    """(B, N, N) distances to (B, samples) int64 places in the (N,) `order`, whose earlier points win ties.

    Only the samples' rows are reordered, which costs far less than reordering the matrix for the kernel.
    """
    checks.rank("distances", distances, 3, "(B, N, N)")
    checks.shape("distances", distances, (len(distances), len(order), len(order)), "(B, N, N)")
    checks.dtype("distances", distances, checks.FLOATS)
    matrices = distances.detach()
    scan = torch.arange(len(matrices), device=matrices.device)
    columns = order.expand(len(matrices), -1)
    return _sample(matrices, samples, lambda last: matrices[scan, order[last]].gather(1, columns))


def _sample(batch: Tensor, samples: int, distances_from: Callable[[Tensor], Tensor]) -> Tensor:
    """`batch` is (B, N, …). `distances_from` takes the (B,) latest samples, and gives (B, N)."""
    scans, count = batch.shape[:2]
    samples = checks.integer("samples", samples, 0)
    checks.fits_memory("samples", 8 * scans * samples)
    taken = batch.new_zeros((scans, samples), dtype=torch.int64)
    nearest = batch.new_full((scans, count), math.inf)
    for step in range(1, min(samples, count)):  # Once every point is taken, the first repeats.
        nearest = torch.fmin(nearest, distances_from(taken[:, step - 1]))
        taken[:, step] = nearest.argmax(dim=1)
    return taken
