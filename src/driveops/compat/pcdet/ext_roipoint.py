"""`roipoint_pool3d_cuda`."""

from torch import Tensor

from driveops.compat.pcdet.boxes import with_margin
from driveops.compat.shared.points import fill_with_first_points

__all__ = ["forward"]


def forward(xyz: Tensor, boxes: Tensor, features: Tensor, pooled: Tensor, is_empty: Tensor) -> None:
    fill_with_first_points(xyz, features, with_margin("boxes", boxes), pooled, is_empty, from_floor=False)
