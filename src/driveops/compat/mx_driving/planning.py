"""Trajectories, and the suppression along lines of sight."""

from torch import Tensor

from driveops.ops.boxes.on_sight import nms_on_sight
from driveops.ops.trajectories.frenet import to_frenet
from driveops.ops.trajectories.headings import path_headings


def cal_anchors_heading(anchors: Tensor, origin_pos: Tensor | None = None) -> Tensor:
    return path_headings(anchors, origin_pos)


def cartesian_to_frenet(pt: Tensor, poly_line: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return to_frenet(pt, poly_line)


def nms3d_on_sight(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return nms_on_sight(boxes, scores, threshold)


npu_nms3d_on_sight = nms3d_on_sight
