"""Border align and pixel groups."""

from torch import Tensor

from driveops.compat.shared.names import function_class
from driveops.ops.dense.pixel_groups import group_pixels
from driveops.ops.roi import borders


def border_align(feature_map: Tensor, rois: Tensor, pooled_size: int) -> Tensor:
    return borders.border_align(feature_map, rois, pooled_size)[0]


def pixel_group(
    score: Tensor,
    mask: Tensor,
    embedding: Tensor,
    kernel_label: Tensor,
    kernel_contour: Tensor,
    kernel_region_num: int,
    distance_threshold: float,
) -> list[list[float]]:
    """Unlike mmcv's, it ignores the contour, and a group need not be connected."""
    return group_pixels(score, mask, embedding, kernel_label, None, kernel_region_num, distance_threshold)


BorderAlignFunction = function_class("BorderAlignFunction", border_align)
PixelGroupFunction = function_class("PixelGroupFunction", pixel_group)
