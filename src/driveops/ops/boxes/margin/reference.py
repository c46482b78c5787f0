"""The overlap as mmcv's 3-D operators define it, in plain PyTorch.

It is the area of the polygon through the crossings of the two outlines, and through each corner that is within a
margin of the other box. So it can exceed the true area. A box with a negative side holds no corner.
"""

import torch
from torch import Tensor

from driveops.core.tensors import widest_dtype
from driveops.ops._shared.boxes.table import footprints
from driveops.ops.boxes.overlap import box_overlap_bev

_PAIRS_AT_A_TIME = 1 << 15
_RANKS_AT_A_TIME = 128
SMALLEST_UNION = 1e-8
_CORNERS = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))


@torch.no_grad()
def overlap_with_margin(a: Tensor, b: Tensor, margin: float) -> Tensor:
    """(N, M), from boxes of seven columns or five."""
    dtype = widest_dtype(a.device)
    first, second = footprints(a).to(dtype), footprints(b).to(dtype)
    areas = box_overlap_bev(_grown(first, margin), _grown(second, margin)).to(a.dtype)
    for pairs in areas.nonzero().split(_PAIRS_AT_A_TIME):
        row, column = pairs.unbind(1)
        areas[row, column] = _polygon_area(first[row], second[column], margin).to(a.dtype)
    return areas


def iou_with_margin(a: Tensor, b: Tensor, margin: float) -> Tensor:
    return over_union(overlap_with_margin(a, b, margin), a[:, None], b)


def over_union(shared: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The IoUs of boxes that broadcast, from the areas that they share."""
    a, b = footprints(a), footprints(b)
    unions = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared
    return shared / unions.clamp(min=SMALLEST_UNION)


@torch.no_grad()
def aligned_overlap_with_margin(a: Tensor, b: Tensor, margin: float) -> Tensor:
    """(N,), of each box with the one in its row."""
    dtype = widest_dtype(a.device)
    first, second = footprints(a).to(dtype), footprints(b).to(dtype)
    areas = box_overlap_bev(_grown(first, margin), _grown(second, margin), aligned=True).to(a.dtype)
    for rows in areas.nonzero()[:, 0].split(_PAIRS_AT_A_TIME):
        areas[rows] = _polygon_area(first[rows], second[rows], margin).to(a.dtype)
    return areas


def _grown(boxes: Tensor, margin: float) -> Tensor:
    """In f32, the boxes grown by the margin. What two of them share contains the polygon."""
    return torch.cat((boxes[:, :2], boxes[:, 2:4].abs() + 2 * margin, boxes[:, 4:]), dim=1).float()


def nms_with_margin(boxes: Tensor, iou_threshold: float, margin: float) -> Tensor:
    alive = torch.arange(len(boxes), device=boxes.device)
    kept = []
    while len(alive):
        leaders = alive[:_RANKS_AT_A_TIME]
        beats = (iou_with_margin(boxes[leaders], boxes[alive], margin) > iou_threshold).cpu()
        beaten = torch.zeros_like(beats[0])
        for place, leader in enumerate(leaders.tolist()):
            if not beaten[place]:
                kept.append(leader)
                beaten |= beats[place]
        alive = alive[len(leaders) :][~beaten[len(leaders) :].to(alive.device)]
    return alive.new_tensor(kept)


def _polygon_area(a: Tensor, b: Tensor, margin: float) -> Tensor:
    ours, theirs = _corners(a), _corners(b)
    start, other = ours[:, :, None], theirs[:, None]
    edge, other_edge = start.roll(-1, 1) - start, other.roll(-1, 2) - other
    along, other_along = (_cross(other - start, each) / _cross(edge, other_edge) for each in (other_edge, edge))
    crosses = (along > 0) & (along < 1) & (other_along > 0) & (other_along < 1)
    points = torch.cat(((start + along[..., None] * edge).flatten(1, 2), ours, theirs), dim=1)
    counts = torch.cat((crosses.flatten(1), _holds(b, ours, margin), _holds(a, theirs, margin)), dim=1)
    points = points.where(counts[..., None], 0)
    points = points - points.sum(dim=1, keepdim=True) / counts.sum(dim=1).clamp(min=1)[:, None, None]
    order = points[..., 1].atan2(points[..., 0]).where(counts, torch.inf).argsort(dim=1)
    order = order.where(counts.gather(1, order), order[:, :1])  # The unused places repeat the first point.
    ring = points.gather(1, order[..., None].expand_as(points))
    return _cross(ring, ring.roll(-1, 1)).sum(dim=1).abs() / 2


def _corners(boxes: Tensor) -> Tensor:
    return boxes[:, None, :2] + _turn(boxes[:, None, 2:4] * boxes.new_tensor(_CORNERS), boxes[:, 4:])


def _holds(boxes: Tensor, points: Tensor, margin: float) -> Tensor:
    return (_turn(points - boxes[:, None, :2], -boxes[:, 4:]).abs() < boxes[:, None, 2:4] / 2 + margin).all(dim=-1)


def _turn(vectors: Tensor, angle: Tensor) -> Tensor:
    x, y = vectors.unbind(-1)
    return torch.stack((x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()), dim=-1)


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
