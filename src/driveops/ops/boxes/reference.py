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
_POINT_TESTS_AT_A_TIME = 1 << 22


def box_overlap(a: Tensor, b: Tensor, measure: str) -> Tensor:
    pieces = a.split(max(1, _PAIRS_AT_A_TIME // max(1, len(b))))
    return torch.cat([aligned_box_overlap(piece[:, None], b, measure) for piece in pieces])


def aligned_box_overlap(a: Tensor, b: Tensor, measure: str) -> Tensor:
    first, second = (describe(boxes, widest_dtype(boxes.device), solid=measure == "iou_3d") for boxes in (a, b))
    shared = _shared_area(first, second)
    if measure == "area":
        return shared
    top = torch.minimum(first.z + first.half_z, second.z + second.half_z)
    bottom = torch.maximum(first.z - first.half_z, second.z - second.half_z)
    shared = shared * (top - bottom).relu()
    volumes = [8 * box.half_x * box.half_y * box.half_z for box in (first, second)]
    union = (volumes[0] + volumes[1] - shared).clamp(min=torch.finfo(shared.dtype).tiny)
    return _trimmed(shared / union, 1)


def nms_bev(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    """Goes down the ranking a chunk at a time, and works out IoUs only for boxes whose circles meet."""
    order = by_falling_score(scores)
    boxes = boxes[order]
    labels = None if labels is None else labels[order]
    circles = describe(boxes, widest_dtype(boxes.device), solid=False)
    ranks = torch.arange(len(boxes), device=boxes.device)
    is_kept = torch.ones(len(boxes), dtype=torch.bool, device="cpu")
    for chunk in ranks.split(max(1, _PAIRS_AT_A_TIME // max(1, len(boxes)))):
        rows = chunk[is_kept[chunk.cpu()].to(chunk.device), None]
        distances = torch.hypot(circles.x[rows] - circles.x, circles.y[rows] - circles.y)
        candidates = (distances < circles.radius[rows] + circles.radius) & (ranks > rows)
        if labels is not None:
            candidates = candidates & (labels[rows] == labels)
        row, worse = candidates.nonzero().unbind(1)
        better = rows[row, 0]
        suppresses = aligned_box_overlap(boxes[better], boxes[worse], "iou") > iou_threshold
        suppressors, counts = better[suppresses].unique_consecutive(return_counts=True)
        suppressed_by_each = worse[suppresses].cpu().split(counts.tolist() or [0])
        for suppressor, suppressed in zip(suppressors.tolist(), suppressed_by_each, strict=False):
            if is_kept[suppressor]:
                is_kept[suppressed] = False
    return order[is_kept.to(order.device)]


def points_in_boxes(points: Tensor, boxes: Tensor, every_box: bool) -> Tensor:
    dtype = compute_dtype(torch.promote_types(points.dtype, boxes.dtype))
    box = describe(boxes.detach().unsqueeze(-3), dtype, solid=True)
    results = []
    for piece in points.detach().split(max(1, _POINT_TESTS_AT_A_TIME // max(1, box.x.numel())), dim=-2):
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


def _choose(flags: Tensor, a: Box, b: Box) -> Box:
    return Box(*(torch.where(flags, of_a, of_b) for of_a, of_b in zip(a, b, strict=True)))


def _shared_area(a: Box, b: Box) -> Tensor:
    a_is_smaller = a.half_x * a.half_y <= b.half_x * b.half_y
    frame = _choose(a_is_smaller, a, b)
    other = _choose(a_is_smaller, b, a)
    x, y = turned_back(other.x - frame.x, other.y - frame.y, frame)
    cos, sin = turned_back(other.cos, other.sin, frame)
    # The separating axis test, on both axes of both boxes, so that boxes that are apart get exactly 0.
    touching = (
        (frame.radius + other.radius > 0)
        & (x.abs() < frame.half_x + other.half_x * cos.abs() + other.half_y * sin.abs())
        & (y.abs() < frame.half_y + other.half_x * sin.abs() + other.half_y * cos.abs())
        & ((x * cos + y * sin).abs() < other.half_x + frame.half_x * cos.abs() + frame.half_y * sin.abs())
        & ((y * cos - x * sin).abs() < other.half_y + frame.half_x * sin.abs() + frame.half_y * cos.abs())
    )
    x, y = torch.where(touching, x, 0), torch.where(touching, y, 0)
    own_corners = [(u * other.half_x, v * other.half_y) for u, v in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
    corners = [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in own_corners]
    area = torch.stack([_edge_integral(*corners[i - 1], *corners[i], frame) for i in range(4)]).sum(dim=0)
    return torch.where(touching, _trimmed(area, 4 * (frame.half_x * frame.half_y).detach()), 0)


def _edge_integral(x0: Tensor, y0: Tensor, x1: Tensor, y1: Tensor, frame: Box) -> Tensor:
    """∫ clamp(x) d clamp(y) along the edge from (x0, y0) to (x1, y1)."""
    half_x, half_y = frame.half_x, frame.half_y
    # Only the stretch with |y| ≤ half_y counts. It goes from (start_x, start_y) to (end_x, end_y).
    start_y = y0.clamp(-half_y, half_y)
    end_y = y1.clamp(-half_y, half_y)
    is_horizontal = y0 == y1
    rise = torch.where(is_horizontal, 1, y1 - y0)
    start_x = x0 + (x1 - x0) * torch.where(is_horizontal, 0, (start_y - y0) / rise).clamp(0, 1)
    end_x = x1 - (x1 - x0) * torch.where(is_horizontal, 0, (y1 - end_y) / rise).clamp(0, 1)
    # The mean of clamp(x) on that stretch, from its parts to the left of the box, within it and to the right.
    left = end_x.clamp(max=-half_x) - start_x.clamp(max=-half_x)
    within = end_x.clamp(-half_x, half_x) - start_x.clamp(-half_x, half_x)
    middle = (end_x.clamp(-half_x, half_x) + start_x.clamp(-half_x, half_x)) / 2
    right = end_x.clamp(min=half_x) - start_x.clamp(min=half_x)
    run = left + within + right
    # With less run than this, the quotient's gradient would be rounding noise.
    is_vertical = run.abs() <= half_x * torch.finfo(half_x.dtype).eps ** 0.6
    quotient = (within * middle + (right - left) * half_x) / torch.where(is_vertical, 1, run)
    mean = torch.where(is_vertical, middle, quotient)
    return (end_y - start_y) * mean
