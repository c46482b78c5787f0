"""Rotated RoIs and quadrilaterals as mmcv and mx_driving have them."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.boxes.table import check_boxes
from driveops.ops.boxes.quadrilaterals.hull import hull_ratio


def align_arguments(
    features: Tensor,
    rois: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> tuple[Any, ...]:
    """Those of the operator `roi_align_rotated`, for (K, 6) `rois`: image, x, y, width, height and angle.

    What these libraries call clockwise is so in an image, where y points down. That is the native way round.
    """
    checks.tensors(input=features, rois=rois)
    check_boxes("rois", rois, (6,), (2,), "K")
    rows = checks.integer("pooled_height", pooled_height, 1)
    columns = checks.integer("pooled_width", pooled_width, 1)
    samples = max(0, checks.integer("sampling_ratio", sampling_ratio, -checks.LARGEST_INT))
    rois = rois.detach().to(compute_dtype(features.dtype))
    scaled = rois[:, 1:5] * checks.number("spatial_scale", spatial_scale, -torch.inf)
    centres = scaled[:, :2] if aligned else scaled[:, :2] + 0.5
    sides = scaled[:, 2:] if aligned else scaled[:, 2:].clamp(min=1)
    boxes = torch.cat((centres, sides, rois[:, 5:] if clockwise else -rois[:, 5:]), dim=1)
    images = rois[:, 0].nan_to_num(nan=-1).long()
    extend_edges = any_sides = True
    return features, boxes, images, rows, columns, samples, extend_edges, any_sides


def quadrilateral_ratio(a: Tensor, b: Tensor, names: tuple[str, str], of_union: bool, aligned: bool) -> Tensor:
    """Of (N, 8) and (M, 8) corners."""
    for name, corners in zip(names, (a, b), strict=True):
        checks.tensors(**{name: corners})
        check_boxes(name, corners, (8,), (2,), "N")
    return hull_ratio(a.unflatten(1, (4, 2)), b.to(a.dtype).unflatten(1, (4, 2)), of_union, bool(aligned))
