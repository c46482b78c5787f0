"""Pooling the points inside boxes, and the pixels under them."""

from driveops.ops.roi import member_lists  # noqa: F401  # An exported program may call its operators.
from driveops.ops.roi.op import roi_aware_pool3d, roi_point_pool3d
from driveops.ops.roi.rotated.op import roi_align_rotated

__all__ = ["roi_align_rotated", "roi_aware_pool3d", "roi_point_pool3d"]
