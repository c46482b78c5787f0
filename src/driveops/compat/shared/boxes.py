import torch
from torch import Tensor

import driveops
from driveops.compat.shared.outputs import fill, fill_by
from driveops.core import checks
from driveops.ops._shared.boxes.table import check_boxes
from driveops.ops.boxes.foreground import box_iof_bev
from driveops.ops.boxes.margin import nms as margin_nms
from driveops.ops.boxes.margin.overlap import OVERLAP
from driveops.ops.boxes.points import find_into

NMS3D_MARGIN = 1e-2


def centred(boxes: Tensor, name: str = "boxes") -> Tensor:
    """From boxes whose z is their bottom, and whose sides do not hold the points on them."""
    checks.tensors(**{name: boxes})
    if boxes.dim() == 0 or boxes.shape[-1] != 7:
        raise ValueError(f"{name} must have shape (…, 7), got {tuple(boxes.shape)}")
    boxes = with_open_sides(boxes)
    boxes[..., 2].add_(boxes[..., 5], alpha=0.5)
    return boxes


def with_open_sides(boxes: Tensor) -> Tensor:
    boxes = boxes.detach().to(torch.promote_types(boxes.dtype, torch.float32), copy=True)
    boxes[..., 3:5].nextafter_(boxes.new_zeros(()))
    return boxes


def from_corners(boxes: Tensor) -> Tensor:
    """(x1, y1, x2, y2, angle) to (x, y, dx, dy, angle). The sizes keep their sign."""
    low = boxes[..., :2]
    high = boxes[..., 2:4]
    return torch.cat(((low + high) / 2, high - low, boxes[..., 4:]), dim=-1)


def from_clockwise(boxes: Tensor) -> Tensor:
    return torch.cat((boxes[..., :-1], -boxes[..., -1:]), dim=-1)


def ratio(a: Tensor, b: Tensor, of_union: bool, aligned: bool) -> Tensor:
    """The shared area of boxes over that of their union, or else over that of the first."""
    for name, boxes in (("a", a), ("b", b)):
        check_boxes(name, boxes, (7, 5), None, "N")
    if of_union:
        return driveops.box_iou_bev(a, b.to(a.dtype), aligned=aligned)
    return box_iof_bev(a, b, aligned)


def fill_overlaps(a: Tensor, b: Tensor, **output: Tensor) -> None:
    """The (N, M) areas that boxes share, with the margin."""
    fill_by(OVERLAP, (a, b, NMS3D_MARGIN), (len(a), len(b)), **output)


def fill_points_in_boxes(output: Tensor, points: Tensor, boxes: Tensor, every_box: bool) -> None:
    """With `points_in_boxes_mask` if `every_box`, and else with `points_in_boxes`."""
    if not find_into(output, points, boxes, every_box):
        find = driveops.points_in_boxes_mask if every_box else driveops.points_in_boxes
        fill(output=(output, find(points, boxes)))


def nms_with_margin(boxes: Tensor, threshold: float) -> Tensor:
    """The kept rows of seven-column boxes that are already sorted by score."""
    return margin_nms.nms_with_margin(boxes.float(), float(threshold), NMS3D_MARGIN)


def nms(boxes: Tensor, scores: Tensor, threshold: float, rotated: bool = True) -> Tensor:
    """For any threshold: every IoU is above a negative one."""
    kept = driveops.nms_bev(boxes, scores, min(max(float(threshold), 0.0), 1.0), rotated=rotated)
    return kept[:1] if threshold < 0 else kept
