import math
from typing import Any

import torch
from torch import Tensor, nn

import driveops
from driveops.compat.shared import boxes as conventions
from driveops.compat.shared import points as pointnet
from driveops.compat.shared.names import deprecated, function_class
from driveops.core import checks
from driveops.ops._shared.boxes.table import by_falling_score, check_boxes
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.boxes.margin.overlap import overlap_with_margin

_MARGIN = 1e-5
_F32_STEP = torch.finfo(torch.float32).eps


def boxes_overlap_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    """Five columns are two corners, in either order, and a clockwise angle."""
    if boxes_a.shape[-1] != 5:
        _check_columns(boxes_a=boxes_a, boxes_b=boxes_b)
        return driveops.box_overlap_bev(boxes_a.detach(), boxes_b.detach())
    check_boxes("boxes_b", boxes_b, (5,), (2,), "M")
    a, b = (conventions.from_clockwise(conventions.from_corners(each)) for each in (boxes_a, boxes_b))
    return overlap_with_margin(a, b, _MARGIN)


def boxes_iou_bev(boxes_a: Tensor, boxes_b: Tensor) -> Tensor:
    check_boxes("boxes_a", boxes_a, (7,), (2,), "N")
    _check_columns(boxes_b=boxes_b)
    return driveops.box_iou_bev(boxes_a.detach(), boxes_b.detach())


def _check_columns(**named: Tensor) -> None:
    """The native functions would take extra columns too."""
    checks.tensors(**named)
    for name, boxes in named.items():
        check_boxes(name, boxes, (7, 5), None, "…")


def box_iou_rotated(
    boxes_a: Tensor, boxes_b: Tensor, mode: str = "iou", aligned: bool = False, clockwise: bool = True
) -> Tensor:
    """What mx_driving calls clockwise is so in an image, where y points down."""
    checks.one_of("mode", mode, ("iou", "iof"))
    a, b = (each.detach() if clockwise else conventions.from_clockwise(each.detach()) for each in (boxes_a, boxes_b))
    return conventions.ratio(a, b, mode == "iou", aligned)


def npu_rotated_iou(
    boxes: Tensor,
    query_boxes: Tensor,
    trans: bool = False,
    mode: int = 0,
    is_cross: bool = True,
    v_threshold: float = 0.0,
    e_threshold: float = 0.0,
) -> Tensor:
    return _by_sample(
        lambda a, b: conventions.ratio(a, b, mode == 0, not is_cross), boxes, query_boxes, trans, is_cross
    )


def npu_rotated_overlaps(self: Tensor, query_boxes: Tensor, trans: bool = False) -> Tensor:
    return _by_sample(driveops.box_overlap_bev, self, query_boxes, trans, is_cross=True)


def _by_sample(measure: Any, boxes: Tensor, query_boxes: Tensor, trans: bool, is_cross: bool) -> Tensor:
    """For batches of boxes with angles in degrees."""
    check_boxes("boxes", boxes, (5,), (3,), "B, N")
    checks.shape("query_boxes", query_boxes, (len(boxes), *query_boxes.shape[1:2], 5), "(B, M, 5)")
    shape = (*boxes.shape[:2], *query_boxes.shape[1 : 1 + is_cross])
    checks.fits_memory("boxes with query_boxes", math.prod(shape) * boxes.element_size())
    a = _centred_in_radians(boxes, trans)
    b = _centred_in_radians(query_boxes, trans)
    if not is_cross:
        return measure(a, b).to(boxes.dtype)
    output = boxes.new_empty(shape)
    for into, *pair in zip(output, a, b, strict=True):
        into.copy_(measure(*pair))
    return output


def _centred_in_radians(boxes: Tensor, are_corners: bool) -> Tensor:
    boxes = boxes.detach().to(torch.float32, copy=True)
    boxes[..., 4].mul_(math.pi / 180)
    return conventions.from_corners(boxes) if are_corners else boxes


class DiffIouRotated(nn.Module):
    def forward(self, box1: Tensor, box2: Tensor) -> Tensor:
        _check_columns(box1=box1, box2=box2)
        return driveops.box_iou_bev(box1, box2, aligned=True)


@outside_graphs
def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    check_boxes("boxes", boxes, (7,), (2,), "N")
    checks.shape("scores", scores, (len(boxes),), "(N,)")
    order = by_falling_score(scores)
    return order[conventions.nms_with_margin(boxes.index_select(0, order), iou_threshold)]


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """An IoU that equals the threshold suppresses too."""
    check_boxes("boxes", boxes, (7,), (2,), "N")
    if boxes.is_cuda:  # Its kernels round the threshold to f32, which would undo the step below.
        iou_threshold = iou_threshold * (1 - _F32_STEP)
    return conventions.nms(boxes, scores, math.nextafter(iou_threshold, -math.inf), rotated=False)


def points_in_box(boxes: Tensor, pts: Tensor) -> Tensor:
    """Here z is a box's centre."""
    _check_columns(boxes=boxes)
    return driveops.points_in_boxes(pts, boxes).int()


def points_in_boxes_all(boxes: Tensor, pts: Tensor) -> Tensor:
    return driveops.points_in_boxes_mask(pts, conventions.centred(boxes)).int()


def npu_points_in_box(boxes: Tensor, pt: Tensor) -> Tensor:
    return deprecated("npu_points_in_box", points_in_box)(boxes, pt)


def roiaware_pool3d(
    rois: Tensor, pts: Tensor, pts_feature: Tensor, out_size: Any, max_pts_per_voxel: int, mode: int
) -> Tensor:
    mode = checks.integer("mode", mode, minimum=0, maximum=1)
    most = checks.integer("max_pts_per_voxel", max_pts_per_voxel, 1) - 1
    return driveops.roi_aware_pool3d(
        pts, pts_feature, conventions.centred(rois, "rois"), out_size, "mean" if mode else "max", most
    )


def roipoint_pool3d(
    num_sampled_points: int, points: Tensor, point_features: Tensor, boxes3d: Tensor
) -> tuple[Tensor, Tensor]:
    return pointnet.roipoint_pool3d(points, point_features, boxes3d, num_sampled_points)


class RoIPointPool3d(nn.Module):
    def __init__(self, num_sampled_points: int = 512) -> None:
        super().__init__()
        self.num_sampled_points = num_sampled_points

    def forward(self, points: Tensor, point_features: Tensor, boxes3d: Tensor) -> tuple[Tensor, Tensor]:
        return roipoint_pool3d(self.num_sampled_points, points, point_features, boxes3d)


diff_iou_rotated_2d = DiffIouRotated()
npu_nms3d = nms3d
npu_nms3d_normal = nms3d_normal
npu_boxes_overlap_bev = deprecated("npu_boxes_overlap_bev", boxes_overlap_bev)
npu_points_in_box_all = deprecated("npu_points_in_box_all", points_in_boxes_all)
RoIAwarePool3dFunction = function_class("RoIAwarePool3dFunction", roiaware_pool3d)
