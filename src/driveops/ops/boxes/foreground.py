"""Intersection over foreground (IoF): how much of one box another covers."""

import torch
from torch import Tensor

from driveops.ops.boxes.overlap import box_overlap_bev


def box_iof_bev(a: Tensor, b: Tensor, aligned: bool) -> Tensor:
    """The shared area over that of `a`, for (N, 5) and (M, 5) boxes: (N, M), or (N,) if `aligned`."""
    dtype = torch.float32 if a.itemsize == 2 else a.dtype  # An area may overflow a half type.
    shared = box_overlap_bev(a.to(dtype), b.to(dtype), aligned=aligned)
    area = a[..., 2].to(shared.dtype) * a[..., 3]
    return torch.where(shared > 0, shared / (area if aligned else area[:, None]), 0).to(a.dtype)
