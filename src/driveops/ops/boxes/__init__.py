"""Rotated boxes: overlap, non-maximum suppression, and the points inside them."""

from driveops.ops.boxes.margin import nms as _nms  # noqa: F401 (a saved program may name their operators)
from driveops.ops.boxes.margin import overlap as _overlap  # noqa: F401
from driveops.ops.boxes.nms import nms_bev
from driveops.ops.boxes.overlap import box_iou_3d, box_iou_bev, box_overlap_bev
from driveops.ops.boxes.points import points_in_boxes, points_in_boxes_mask
from driveops.ops.boxes.quadrilaterals.op import quadrilateral_iou

__all__ = [
    "box_iou_3d",
    "box_iou_bev",
    "box_overlap_bev",
    "nms_bev",
    "points_in_boxes",
    "points_in_boxes_mask",
    "quadrilateral_iou",
]
