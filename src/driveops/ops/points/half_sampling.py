"""Furthest point sampling in plain PyTorch, for models that were trained with f16 arithmetic."""

import math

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
    scans, count = points.shape[:2]
    samples = checks.integer("samples", samples, 0)
    checks.fits_memory("samples", 8 * scans * samples)

    xyz = points.detach()[..., :3].movedim(2, 0).contiguous()
    scan = torch.arange(scans, device=points.device)
    taken = points.new_zeros((scans, samples), dtype=torch.int64)
    nearest = points.new_full((scans, count), math.inf)
    for step in range(1, min(samples, count)):  # Once every point is taken, the first repeats.
        differences = xyz - xyz[:, scan, taken[:, step - 1], None]
        x, y, z = differences * differences
        nearest = torch.fmin(nearest, x + y + z)
        taken[:, step] = nearest.argmax(dim=1)
    return taken
