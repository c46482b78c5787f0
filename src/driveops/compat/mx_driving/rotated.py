"""Rotated RoI align, the IoU of quadrilaterals, and the search in cylinders."""

import torch
from torch import Tensor

import driveops
from driveops.compat.shared import rotated
from driveops.compat.shared.names import function_class
from driveops.core import checks
from driveops.ops.roi.rotated.op import ALIGN


def roi_align_rotated(
    feature_map: Tensor,
    rois: Tensor,
    spatial_scale: float,
    sampling_ratio: int,
    pooled_height: int,
    pooled_width: int,
    aligned: bool = True,
    clockwise: bool = False,
) -> Tensor:
    if pooled_height == 0 or pooled_width == 0:
        raise ValueError(f"pooled_height and pooled_width can not be zero, got {pooled_height} and {pooled_width}")
    options = (pooled_height, pooled_width, spatial_scale, sampling_ratio, aligned, clockwise)
    return ALIGN.call(*rotated.align_arguments(feature_map, rois, *options)).contiguous()


def box_iou_quadri(boxes_a: Tensor, boxes_b: Tensor, mode: str = "iou", aligned: bool = False) -> Tensor:
    checks.one_of("mode", mode, ("iou", "iof"))
    return rotated.quadrilateral_ratio(boxes_a, boxes_b, ("boxes_a", "boxes_b"), mode == "iou", aligned)


def cylinder_query(
    radius: float, hmin: float, hmax: float, nsample: int, new_xyz: Tensor, xyz: Tensor, rot: Tensor
) -> Tensor:
    """Spare slots repeat the first hit, or hold 0. Callers look for these two messages."""
    if not hmin < hmax:
        raise ValueError(f"The value of hmin needs to be less than the value of hmax. Got {hmin} and {hmax}.")
    if nsample <= 0:
        raise ValueError(f"The value of nsample should be greater than 0. Got {nsample}.")
    checks.tensors(rot=rot)
    rotations = rot.unflatten(-1, (3, 3)) if rot.shape[-1:] == (9,) else rot
    found = driveops.cylinder_query(xyz, new_xyz, rotations, abs(radius), (hmin, hmax), nsample)
    return torch.where(found < 0, found[..., :1].clamp(min=0), found).int()


RoIAlignRotatedFunction = function_class("RoIAlignRotatedFunction", roi_align_rotated)
