import torch
from torch import Tensor

from driveops.compat.shared import boxes as conventions
from driveops.compat.shared import points as pointnet
from driveops.compat.shared import roi_pooling
from driveops.compat.shared.outputs import fill, fill_by
from driveops.core.operator import OPERATORS
from driveops.core.tensors import widest_dtype
from driveops.ops._shared.boxes.table import check_boxes
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.roi.member_lists import Grids


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    """`ious` may be flat."""
    a, b = (each.detach()[:, :5] for each in (boxes1, boxes2))
    if mode_flag == 0 and not aligned:
        shape = (len(a) * len(b),) if ious.dim() == 1 else (len(a), len(b))
        fill_by(OPERATORS["box_overlap"], (a, b.to(a.dtype), "iou"), shape, ious=ious)
    else:
        found = conventions.ratio(a, b, mode_flag == 0, aligned)
        fill(ious=(ious, found.flatten() if ious.dim() == 1 else found))


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """As in mmcv, the labels have no effect."""
    return conventions.nms(dets[:, :5], scores, iou_threshold)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    check_boxes("boxes", boxes, (4,), (2,), "N")
    # On the CPU the centres are exact. A GPU's kernels take f32.
    dtype = torch.float32 if boxes.is_cuda else widest_dtype(boxes.device)
    corners = torch.nn.functional.pad(boxes.detach().to(dtype), (0, 1))
    if offset:
        corners[:, 2:4].add_(offset)
    return conventions.nms(conventions.from_corners(corners), scores, iou_threshold)


def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> None:
    check_boxes("boxes_a", boxes_a, (7,), (2,), "N")
    check_boxes("boxes_b", boxes_b, (7,), (2,), "M")
    conventions.fill_overlaps(boxes_a.detach(), boxes_b.detach(), ans_overlap=ans_overlap)


@outside_graphs
def iou3d_nms3d_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float) -> None:
    check_boxes("boxes", boxes, (7,), (2,), "N")
    _keep(conventions.nms_with_margin(boxes, nms_overlap_thresh), keep, num_out)


def iou3d_nms3d_normal_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float) -> None:
    """The boxes come sorted, and equal scores keep their order."""
    check_boxes("boxes", boxes, (7,), (2,), "N")
    _keep(conventions.nms(boxes, boxes.new_zeros(len(boxes)), nms_overlap_thresh, rotated=False), keep, num_out)


def points_in_boxes_part_forward(boxes: Tensor, points: Tensor, output: Tensor) -> None:
    conventions.fill_points_in_boxes(output, points, conventions.centred(boxes), every_box=False)


def points_in_boxes_all_forward(boxes: Tensor, points: Tensor, output: Tensor) -> None:
    conventions.fill_points_in_boxes(output, points, conventions.centred(boxes), every_box=True)


def points_in_boxes_cpu_forward(boxes: Tensor, points: Tensor, output: Tensor) -> None:
    points_in_boxes_all_forward(boxes, points, output.T)


def roipoint_pool3d_forward(points: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, is_empty: Tensor) -> None:
    pointnet.fill_with_first_points(points, features, pointnet.open_boxes(boxes), pooled, is_empty, from_floor=True)


@outside_graphs
def roiaware_pool3d_forward(
    rois: Tensor, pts: Tensor, features: Tensor, argmax: Tensor, members: Tensor, pooled: Tensor, pool_method: int
) -> None:
    boxes = conventions.centred(rois, "rois")
    roi_pooling.forward(Grids(members, pooled, argmax), pts, features, boxes, hulls=None, method=pool_method)


@outside_graphs
def roiaware_pool3d_backward(
    members: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, pool_method: int
) -> None:
    roi_pooling.backward(members, argmax, grad_out, grad_in, pool_method)


def _keep(kept: Tensor, keep: Tensor, num_out: Tensor) -> None:
    fill(keep=(keep[: len(kept)], kept), num_out=(num_out, torch.full_like(num_out, len(kept))))
