"""The shared area of two outlines, without clipping a polygon.

Above any x, the edges that run to the left bound an outline's inside from above, and those that run to the right from
below. The length that two such insides share is then −½ Σ ±|gap| over all pairs of one edge of each, with + where both
run the same way. Integrating that along x is continuous in the corners, so coincident edges are no special case.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.tensors import widest_dtype
from driveops.ops._shared.ranking import row_chunks

NOISE = 64  # A sum within so many roundings of its terms' sizes is 0, as that of outlines that are apart must be.
_TEMPORARIES_PER_PAIR = 16


class Outline(NamedTuple):
    """Edge i runs from corner i to corner i + 1. The first three fields are (4, …), and the others (…)."""

    x: Tensor
    y: Tensor
    slope: Tensor  # 0 for a vertical edge.
    area: Tensor  # Negative if it runs clockwise, and 0 for one that overlaps nothing.
    left: Tensor  # Of its bounding box; +inf for one that overlaps nothing.
    right: Tensor
    bottom: Tensor
    top: Tensor


def describe(corners: Tensor) -> Outline:
    """Of (…, 4, 2)."""
    x, y = corners.detach().to(widest_dtype(corners.device)).movedim((-1, -2), (0, 1)).contiguous()
    run = x.roll(-1, 0) - x
    rise = y.roll(-1, 0) - y
    turns = run * rise.roll(-1, 0) - rise * run.roll(-1, 0)
    crosses_itself = (turns[:2].sign() * turns[2:].sign() < 0).all(dim=0)
    area = (turns[0] + turns[2]) / 2
    is_valid = area.isfinite() & ~crosses_itself  # Every value is a factor in the area.
    area = area.where(is_valid, 0)
    left = x.amin(dim=0).where(area != 0, torch.inf)
    return Outline(x, y, torch.where(run == 0, 0, rise / run), area, left, x.amax(dim=0), y.amin(dim=0), y.amax(dim=0))


def quadrilateral_iou(a: Tensor, b: Tensor, aligned: bool) -> Tensor:
    if aligned:
        return _iou(describe(a), describe(b))
    columns = describe(b[None])
    chunks = row_chunks(0, len(a), _TEMPORARIES_PER_PAIR * len(b)) or [slice(0)]
    return torch.cat([_iou(describe(a[rows, None]), columns).to(a.dtype) for rows in chunks])


def _iou(a: Outline, b: Outline) -> Tensor:
    total = size = a.area.new_zeros(())
    for i in range(4):
        for j in range(4):
            term = _gap_integral(a, i, b, j)
            total = total + term
            size = size + term.abs()
    shared = total * a.area.sign() * b.area.sign() / -2
    are_near = (a.left < b.right) & (b.left < a.right) & (a.bottom < b.top) & (b.bottom < a.top)
    shared = shared.where(are_near & (shared > size * (NOISE * torch.finfo(size.dtype).eps)), 0)
    shared = shared.minimum(a.area.abs()).minimum(b.area.abs())
    return torch.where(shared > 0, shared / (a.area.abs() + b.area.abs() - shared), 0).clamp(max=1)


def _gap_integral(a: Outline, i: int, b: Outline, j: int) -> Tensor:
    """∫ |gap| dx between edge i of `a` and edge j of `b` where both exist; negative if they run opposite ways."""
    a_start, a_end = a.x[i], a.x[(i + 1) % 4]
    b_start, b_end = b.x[j], b.x[(j + 1) % 4]
    left = torch.maximum(a_start.minimum(a_end), b_start.minimum(b_end))
    right = torch.minimum(a_start.maximum(a_end), b_start.maximum(b_end))
    first, last = ((a.y[i] - b.y[j]) + (a.slope[i] * (x - a_start) - b.slope[j] * (x - b_start)) for x in (left, right))
    both = first.abs() + last.abs()
    # A trapezium, or two triangles if the edges cross.
    twice_mean = torch.where(first * last < 0, (first * first + last * last) / both, both)
    integral = torch.where(left < right, (right - left) * twice_mean / 2, 0)
    return torch.where((a_start < a_end) == (b_start < b_end), integral, -integral)
