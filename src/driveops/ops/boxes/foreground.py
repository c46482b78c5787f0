"""Intersection over foreground (IoF): how much of one box another covers."""

import torch
from torch import Tensor

from driveops.ops._shared.boxes.table import footprints
from driveops.ops.boxes.overlap import box_overlap_bev


def box_iof_bev(a: Tensor, b: Tensor, aligned: bool) -> Tensor:
    """The shared area over that of `a`, for boxes of seven columns or five: (N, M), or (N,) if `aligned`."""
    dtype = torch.float32 if a.itemsize == 2 else a.dtype  # An area may overflow a half type.
    shared = box_overlap_bev(a.to(dtype), b.to(dtype), aligned=aligned)
    flat = footprints(a)
    area = flat[..., 2].to(shared.dtype) * flat[..., 3]
    return torch.where(shared > 0, shared / (area if aligned else area[:, None]), 0).to(a.dtype)
