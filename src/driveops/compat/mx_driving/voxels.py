from typing import Any

import torch
from torch import Tensor, nn

import driveops
from driveops.compat.shared.names import deprecated, function_class
from driveops.core import checks


def voxelization(
    points: Tensor,
    voxel_size: Any,
    coors_range: Any,
    max_points: int = -1,
    max_voxels: int = -1,
    deterministic: bool = True,
    layout: str = "XYZ",
) -> Any:
    if max_points == -1 or max_voxels == -1:
        driveops.voxel_grid_size(voxel_size, coors_range)  # Checks them.
        sizes, limits = checks.floats("voxel_size", voxel_size, 3), checks.floats("coors_range", coors_range, 6)
        # Here mx_driving rounds half a cell to even.
        ends = [
            low + max(1, round((high - low) / size)) * size
            for low, high, size in zip(limits[:3], limits[3:], sizes, strict=True)
        ]
        return driveops.dynamic_voxelize(points, sizes, (*limits[:3], *ends)).flip(1)
    voxels, cells, counts = driveops.hard_voxelize(points, voxel_size, coors_range, max_points, max_voxels)
    return len(voxels), voxels, cells if layout == "XYZ" else cells.flip(1), counts


class Voxelization(nn.Module):
    def __init__(
        self,
        voxel_size: Any,
        point_cloud_range: Any,
        max_num_points: int,
        max_voxels: Any = 20000,
        deterministic: bool = True,
        layout: str = "XYZ",
    ) -> None:
        super().__init__()
        self.voxel_size, self.point_cloud_range, self.max_num_points = voxel_size, point_cloud_range, max_num_points
        self.max_voxels = tuple(max_voxels) if isinstance(max_voxels, (tuple, list)) else (max_voxels, max_voxels)
        self.deterministic, self.layout = deterministic, layout

    def forward(self, points: Tensor) -> Any:
        limits = (self.max_num_points, self.max_voxels[0 if self.training else 1])
        return voxelization(points, self.voxel_size, self.point_cloud_range, *limits, self.deterministic, self.layout)


def dynamic_scatter(feats: Tensor, coors: Tensor, reduce_type: str = "max") -> tuple[Tensor, Tensor]:
    features, cells, _ = driveops.dynamic_scatter(feats, coors, reduce_type)
    return features, cells.int()


def unique_voxel(voxels: Tensor) -> tuple[Any, ...]:
    """An f32 tensor holds the keys' bits."""
    keys, order = (voxels.view(torch.int32) if voxels.dtype is torch.float32 else voxels).sort(stable=True)
    starts = ((keys >= 0) & (keys != nn.functional.pad(keys, (1, 0), value=-1)[:-1])).nonzero()[:, 0]
    return len(starts), keys[starts].int(), starts.int(), order.int(), order[starts].int()


npu_dynamic_scatter = deprecated("npu_dynamic_scatter", dynamic_scatter)
DynamicScatterFunction = function_class("DynamicScatterFunction", dynamic_scatter)
