"""The functions of the private `mx_driving._C` that its model examples call."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.bevfusion import pooling
from driveops.compat.mmcv import ext_images
from driveops.compat.mx_driving import bev, voxels
from driveops.compat.shared.names import gradients_by_autograd
from driveops.core import checks
from driveops.ops.voxelize.conventions import in_cells

_KEY_BITS = {"XYZ": (11, 11, 8), "ZYX": (8, 11, 11)}  # Of a key's fields, from the most significant.
_NO_KEY = -0x40800000  # The bits of the f32 −1.


def point_to_voxel(points: Tensor, voxel_sizes: Any, coor_ranges: Any, layout: str) -> Tensor:
    """(N,) i32 keys as the bits of f32. Without sizes, the first three columns are cells, as i32 or its bits."""
    checks.one_of("layout", layout, tuple(_KEY_BITS))
    checks.rank("points", points, 2, "(N, F)")
    checks.shape("points", points[:, :3], (len(points), 3), "(N, at least 3)")
    cells = points.detach()[:, :3]
    if len(voxel_sizes):
        grid_size = driveops.voxel_grid_size(voxel_sizes, coor_ranges)
        places = in_cells(cells, voxel_sizes, coor_ranges)
        cells = driveops.dynamic_voxelize(places, (1, 1, 1), (0, 0, 0, *grid_size))
    elif cells.dtype is torch.float32:
        cells = cells.view(torch.int32)
    checks.dtype("points", cells, checks.INTEGERS)
    fields = (cells if layout == "XYZ" else cells.flip(1)).unbind(1)
    keys = torch.zeros_like(fields[0], dtype=torch.int32)
    is_valid = torch.ones_like(keys, dtype=torch.bool)
    for field, bits in zip(fields, _KEY_BITS[layout], strict=True):
        keys = (keys << bits) | field.int()
        is_valid &= (field >= 0) & (field < 1 << bits)
    return keys.where(is_valid, _NO_KEY).view(torch.float32)


def voxel_to_point(voxels: Tensor, voxel_sizes: Any, coor_ranges: Any, layout: str) -> Tensor:
    """The (M, 3) fields of (M,) keys, from the most significant."""
    checks.one_of("layout", layout, tuple(_KEY_BITS))
    checks.rank("voxels", voxels, 1, "(M,)")
    keys = voxels.view(torch.int32) if voxels.dtype is torch.float32 else voxels
    checks.dtype("voxels", keys, checks.INTEGERS)
    _, middle, low = _KEY_BITS[layout]
    return torch.stack((keys >> (middle + low), (keys >> low) % (1 << middle), keys % (1 << low)), dim=1).int()


def npu_bev_pool_v2(
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    *sizes: Any,
) -> Tensor:
    """From the sizes B, D, H and W, to a (B, D, H, W, C) grid."""
    ranks = (ranks_depth, ranks_feat, ranks_bev)
    shape = (*sizes, feat.shape[-1])
    arguments = bev.by_intervals(depth.detach(), feat.detach(), *ranks, shape, interval_starts, interval_lengths)
    return driveops.bev_pool(*arguments).movedim(1, -1)


def npu_bev_pool_v2_backward(
    grad_out: Tensor,
    depth: Tensor,
    feat: Tensor,
    ranks_depth: Tensor,
    ranks_feat: Tensor,
    ranks_bev: Tensor,
    interval_lengths: Tensor,
    interval_starts: Tensor,
    *sizes: Any,
) -> tuple[Tensor, ...]:
    """Each point goes by its own ranks. The intervals only told Ascend's cores which points to take."""

    def pool(*tensors: Any) -> Tensor:
        return driveops.bev_pool(*bev.by_ranks(*tensors, bev_feat_shape=(*sizes, feat.shape[-1])))  # type: ignore[misc]

    checks.rank("grad_out", grad_out, 5, "(B, D, H, W, C)")
    tensors = (depth, feat, ranks_depth, ranks_feat, ranks_bev)
    return tuple(gradients_by_autograd(pool, grad_out.movedim(-1, 1), *tensors, of=2))


npu_bev_pool = pooling.bev_pool_forward
npu_bev_pool_backward = pooling.bev_pool_backward
sigmoid_focal_loss = ext_images.sigmoid_focal_loss_forward
sigmoid_focal_loss_backward = ext_images.sigmoid_focal_loss_backward
unique_voxel = voxels.unique_voxel
