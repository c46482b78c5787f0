"""The shared area of two boxes, without clipping a polygon.

In the frame of one box, move every point of the other's outline to the nearest point of the first. The moved outline
encloses exactly the intersection, so the area is ∮ clamp(x) d clamp(y). That is continuous in the corners, and
coincident edges are no special case. Rounding errors go with the frame's area, so the smaller box is the frame.
"""

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype, widest_dtype
from driveops.ops._shared.boxes.table import Box, by_falling_score, describe, turned_back

_PAIRS_AT_A_TIME = 1 << 18


def box_overlap(a: Tensor, b: Tensor, measure: str) -> Tensor:
    pieces = a.split(max(1, _PAIRS_AT_A_TIME // max(1, len(b))))
    return torch.cat([aligned_box_overlap(piece[:, None], b, measure) for piece in pieces])


def aligned_box_overlap(a: Tensor, b: Tensor, measure: str) -> Tensor:
    first, second = (describe(boxes, widest_dtype(boxes.device), solid=measure == "iou_3d") for boxes in (a, b))
    shared = _shared_area(first, second)
    if measure == "area":
        return shared
    top = torch.minimum(first.z + first.half_z, second.z + second.half_z)
    shared = shared * (top - torch.maximum(first.z - first.half_z, second.z - second.half_z)).relu()
    volumes = [8 * box.half_x * box.half_y * box.half_z for box in (first, second)]
    union = (volumes[0] + volumes[1] - shared).clamp(min=torch.finfo(shared.dtype).tiny)
    return _trimmed(shared / union, 1)


def nms_bev(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    order = by_falling_score(scores)
    boxes, labels = boxes[order], None if labels is None else labels[order]
    circles = describe(boxes, widest_dtype(boxes.device), solid=False)
    places = torch.arange(len(boxes), device=boxes.device)
    alive = torch.ones(len(boxes), dtype=torch.bool, device="cpu")
    for rows in places.split(max(1, _PAIRS_AT_A_TIME // max(1, len(boxes)))):
        rows = rows[alive[rows.cpu()].to(rows.device), None]
        gaps = torch.hypot(circles.x[rows] - circles.x, circles.y[rows] - circles.y)
        near = (gaps < circles.radius[rows] + circles.radius) & (places > rows)
        row, rival = (near if labels is None else near & (labels[rows] == labels)).nonzero().unbind(1)
        over = aligned_box_overlap(boxes[rows[row, 0]], boxes[rival], "iou") > iou_threshold
        leaders, counts = rows[row[over], 0].unique_consecutive(return_counts=True)
        for leader, beaten in zip(leaders.tolist(), rival[over].cpu().split(counts.tolist() or [0]), strict=False):
            if alive[leader]:
                alive[beaten] = False
    return order[alive.to(order.device)]


def points_in_boxes(points: Tensor, boxes: Tensor, every_box: bool) -> Tensor:
    dtype = compute_dtype(torch.promote_types(points.dtype, boxes.dtype))
    box, results = describe(boxes.detach().unsqueeze(-3), dtype, solid=True), []
    for piece in points.detach().split(max(1, 16 * _PAIRS_AT_A_TIME // max(1, box.x.numel())), dim=-2):
        x, y, z = piece[..., :3, None].to(dtype).unbind(-2)
        along, beside = turned_back(x - box.x, y - box.y, box)
        inside = (along.abs() <= box.half_x) & (beside.abs() <= box.half_y) & ((z - box.z).abs() <= box.half_z)
        inside &= box.radius > 0
        # With a first column for "none", which counts only when no box holds the point.
        ranked = torch.cat((~inside.any(dim=-1, keepdim=True), inside), dim=-1)
        results.append(inside if every_box else ranked.byte().argmax(dim=-1) - 1)
    return torch.cat(results, dim=points.dim() - 2)


def _trimmed(value: Tensor, largest: Tensor | float) -> Tensor:
    """Without the rounding error that would take it out of range, and with its gradient."""
    return value.detach().clamp(min=0).clamp(max=largest) + (value - value.detach())


def _shared_area(a: Box, b: Box) -> Tensor:
    in_order = a.half_x * a.half_y <= b.half_x * b.half_y
    frame, other = (
        Box(*(torch.where(in_order, *pair) for pair in zip(*boxes, strict=True))) for boxes in ((a, b), (b, a))
    )
    x, y = turned_back(other.x - frame.x, other.y - frame.y, frame)
    cos, sin = turned_back(other.cos, other.sin, frame)
    touching = (
        (frame.radius + other.radius > 0)
        & (x.abs() < frame.half_x + other.half_x * cos.abs() + other.half_y * sin.abs())
        & (y.abs() < frame.half_y + other.half_x * sin.abs() + other.half_y * cos.abs())
        & ((x * cos + y * sin).abs() < other.half_x + frame.half_x * cos.abs() + frame.half_y * sin.abs())
        & ((y * cos - x * sin).abs() < other.half_y + frame.half_x * sin.abs() + frame.half_y * cos.abs())
    )
    x, y = torch.where(touching, x, 0), torch.where(touching, y, 0)
    sides = [(u * other.half_x, v * other.half_y) for u, v in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
    corners = [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in sides]
    area = torch.stack([_edge_integral(*corners[i - 1], *corners[i], frame) for i in range(4)]).sum(dim=0)
    return torch.where(touching, _trimmed(area, 4 * (frame.half_x * frame.half_y).detach()), 0)


def _edge_integral(x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, frame: Box) -> Tensor:
    """∫ clamp(x) d clamp(y) along one edge."""
    w, h = frame.half_x, frame.half_y
    low, high, level = y0.clamp(-h, h), y1.clamp(-h, h), y0 == y1
    rise = torch.where(level, 1, y1 - y0)
    enters = x0 + (x1 - x0) * torch.where(level, 0, (low - y0) / rise).clamp(0, 1)
    leaves = x1 - (x1 - x0) * torch.where(level, 0, (y1 - high) / rise).clamp(0, 1)
    # The mean of clamp(x) on that stretch, from its parts to the left of the box, within it and to the right.
    left = leaves.clamp(max=-w) - enters.clamp(max=-w)
    within, middle = leaves.clamp(-w, w) - enters.clamp(-w, w), (leaves.clamp(-w, w) + enters.clamp(-w, w)) / 2
    right = leaves.clamp(min=w) - enters.clamp(min=w)
    run = left + within + right
    upright = run.abs() <= w * torch.finfo(w.dtype).eps ** 0.6  # The quotient's gradient would be rounding noise.
    mean = torch.where(upright, middle, (within * middle + (right - left) * w) / torch.where(upright, 1, run))
    return (high - low) * mean
