from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.shared import boxes as conventions
from driveops.compat.shared import points as pointnet
from driveops.compat.shared.margin import overlap_with_margin
from driveops.core.tensors import widest_dtype
from driveops.ops.boxes.table import FOOTPRINT
from driveops.ops.roi.op import MEMBERS


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    ious.copy_(
        conventions.ratio(boxes1.detach()[:, :5], boxes2.detach()[:, :5], mode_flag == 0, aligned).view(ious.shape)
    )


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
    dtype = widest_dtype(boxes.device)  # So that the centres are exact.
    corners = torch.nn.functional.pad(boxes.detach().to(dtype), (0, 1))
    corners[:, 2:4] += offset
    upright = conventions.from_corners(corners)
    return conventions.nms(upright.float() if boxes.is_cuda else upright, scores, iou_threshold)


def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> None:
    footprints = [each[:, FOOTPRINT] for each in (boxes_a, boxes_b)]
    ans_overlap.copy_(overlap_with_margin(footprints[0], footprints[1], conventions.NMS3D_MARGIN))


def iou3d_nms3d_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float) -> None:
    _keep(conventions.nms_with_margin(boxes, nms_overlap_thresh), keep, num_out)


def iou3d_nms3d_normal_forward(boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float) -> None:
    """The boxes come sorted, and equal scores keep their order."""
    _keep(conventions.nms(boxes, boxes.new_zeros(len(boxes)), nms_overlap_thresh, rotated=False), keep, num_out)


def points_in_boxes_part_forward(boxes: Tensor, points: Tensor, output: Tensor) -> None:
    output.copy_(driveops.points_in_boxes(points, conventions.centred(boxes)))


def points_in_boxes_all_forward(boxes: Tensor, points: Tensor, output: Tensor) -> None:
    output.copy_(driveops.points_in_boxes_mask(points, conventions.centred(boxes)))


def points_in_boxes_cpu_forward(boxes: Tensor, points: Tensor, output: Tensor) -> None:
    points_in_boxes_all_forward(boxes, points, output.T)


def roipoint_pool3d_forward(points: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, is_empty: Tensor) -> None:
    found, empties = pointnet.roipoint_pool3d(points, features, boxes, pooled.shape[2])
    pooled.copy_(found)
    is_empty.copy_(empties)


def roiaware_pool3d_forward(
    rois: Tensor, pts: Tensor, features: Tensor, argmax: Tensor, members: Tensor, pooled: Tensor, pool_method: int
) -> None:
    """`members` has each cell's count, then its points. The backward pass reads it for a mean, and else `argmax`."""
    points, cells = MEMBERS.call(pts, conventions.centred(rois), list(pooled.shape[1:4]), members.shape[4] - 1)
    occupied, cell, counts = cells.unique(return_inverse=True, return_counts=True)
    rows, lists = driveops.gather_points(features.detach(), points), members.flatten(0, 3)
    if pool_method == 0:
        values, winners = driveops.scatter_max(rows, cell, len(occupied))
        argmax.fill_(-1).flatten(0, 3)[occupied] = points[winners].int()
    else:
        values = driveops.scatter_mean(rows, cell, len(occupied))
    pooled.flatten(0, 3)[occupied] = values
    ordered, order = cells.sort(stable=True)
    lists[occupied, 0] = counts.int()
    turns = torch.arange(len(cells), device=cells.device) - torch.searchsorted(ordered, ordered)
    lists[ordered, 1 + turns] = points[order].int()


def roiaware_pool3d_backward(
    members: Tensor, argmax: Tensor, grad_out: Tensor, grad_in: Tensor, pool_method: int
) -> None:
    (occupied,) = members[..., 0].flatten().nonzero(as_tuple=True)
    grad, lists = grad_out.flatten(0, 3)[occupied], members.flatten(0, 3)[occupied]
    if pool_method == 0:
        places = argmax.flatten(0, 3)[occupied].long() * grad.shape[1] + torch.arange(grad.shape[1], device=grad.device)
        grad_in += driveops.scatter_add(grad.flatten(), places.flatten(), grad_in.numel()).view_as(grad_in)
    else:
        cell, slot = (torch.arange(lists.shape[1] - 1, device=grad.device) < lists[:, :1]).nonzero(as_tuple=True)
        grad_in += driveops.scatter_add((grad / lists[:, :1])[cell], lists[cell, slot + 1], len(grad_in))


def _keep(kept: Tensor, keep: Tensor, num_out: Any) -> None:
    keep[: len(kept)] = kept
    num_out.fill_(len(kept))
