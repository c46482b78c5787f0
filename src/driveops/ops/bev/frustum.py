from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.results import result
from driveops.core.tensors import widest_dtype
from driveops.ops._shared.voxel_grid.op import POINT_CELLS

_BYTES_PER_POINT = 48  # Its coordinates, its cell without and with the batch, and its row.


@result
class Frustum(NamedTuple):
    """From `frustum_cells`."""

    cells: Tensor
    rows: Tensor


@torch.no_grad()
def frustum_cells(
    intrinsics: Tensor,
    lidar_to_camera: Tensor,
    depths: Tensor,
    image_size: Sequence[int],
    feature_size: Sequence[int],
    voxel_size: Sequence[float],
    point_range: Sequence[float],
) -> Frustum:
    """The `cells` and `rows` of `bev_groups`, for a point at each depth behind the centre of each feature pixel.

    Args:
        intrinsics: (B, M, 3, 3) for M cameras, with any resizing, cropping or flipping of the image multiplied in.
        lidar_to_camera: (B, M, 4, 4). A camera looks along +z. One whose matrices have no inverse sees nothing.
        depths: (D,), along that axis.
        image_size: (height, width) in the pixels of `intrinsics`, of which the first runs from 0 to 1.
        feature_size: (H, W) of the feature map that covers the image.
        voxel_size: As for `dynamic_voxelize`, and so is `point_range`.

    Returns:
        (B, M, D, H, W, 4) int32 cells as (batch, x, y, z), with −1 for x, y and z outside the grid; and (B, M, D, H, W)
        int64, each point's pixel among all B·M·H·W.
    """
    checks.tensors(intrinsics=intrinsics, lidar_to_camera=lidar_to_camera, depths=depths)
    checks.rank("intrinsics", intrinsics, 4, "(B, M, 3, 3)")
    batch, cameras = intrinsics.shape[:2]
    checks.shape("intrinsics", intrinsics, (batch, cameras, 3, 3), "(B, M, 3, 3)")
    checks.shape("lidar_to_camera", lidar_to_camera, (batch, cameras, 4, 4), "(B, M, 4, 4)")
    checks.rank("depths", depths, 1, "(D,)")
    for name, tensor in (("intrinsics", intrinsics), ("lidar_to_camera", lidar_to_camera), ("depths", depths)):
        checks.dtype(name, tensor, checks.FLOATS)
    checks.same_device("intrinsics", intrinsics, lidar_to_camera=lidar_to_camera, depths=depths)
    image_size = checks.integers("image_size", image_size, 2, 1)
    height, width = checks.integers("feature_size", feature_size, 2, 1)
    shape = (batch, cameras, depths.shape[0], height, width)
    checks.fits_memory("feature_size", _BYTES_PER_POINT * batch * cameras * depths.shape[0] * height * width)
    voxel_size = checks.floats("voxel_size", voxel_size, 3)
    point_range = checks.floats("point_range", point_range, 6)

    device = depths.device
    dtype = widest_dtype(device)  # Autocast and TF32 leave f64 alone.
    projection = intrinsics.to(dtype) @ lidar_to_camera[..., :3, :].to(dtype)  # (B, M, 3, 4)
    inverse = _invert(projection[..., :3])
    origins = -(inverse @ projection[..., 3:])[..., 0]  # (B, M, 3): where the cameras are.

    # The ray through each feature pixel's centre (x, y) is inverse · (x, y, 1).
    y = (torch.arange(height, dtype=dtype, device=device) + 0.5) * image_size[0] / height
    x = (torch.arange(width, dtype=dtype, device=device) + 0.5) * image_size[1] / width
    along_x, along_y, ahead = inverse[:, :, None, None, None].unbind(-1)
    rays = along_x * x[:, None] + along_y * y[:, None, None] + ahead  # (B, M, 1, H, W, 3)
    points = torch.addcmul(origins[:, :, None, None, None].float(), rays.float(), depths.float()[:, None, None, None])

    cells = POINT_CELLS.call(points.flatten(0, -2), voxel_size, point_range).view(*shape, 3)
    samples = torch.arange(batch, dtype=torch.int32, device=device).view(batch, 1, 1, 1, 1, 1).expand(*shape, 1)
    pixels = torch.arange(batch * cameras * height * width, device=device).view(batch, cameras, 1, height, width)
    return Frustum(torch.cat((samples, cells), dim=-1), pixels.expand(shape).contiguous())


def _invert(matrices: Tensor) -> Tensor:
    """The inverses of (…, 3, 3) matrices, as adjugate over determinant. Not finite where there is none."""
    first, second, third = matrices.unbind(-2)
    columns = (second.cross(third, dim=-1), third.cross(first, dim=-1), first.cross(second, dim=-1))
    adjugate = torch.stack(columns, dim=-1)
    determinant = (first * adjugate[..., 0]).sum(dim=-1)
    return adjugate / determinant[..., None, None]
