import warnings
from typing import Any

import torch
from torch import Tensor, nn

import driveops
from driveops.compat.shared.names import deprecated, function_class
from driveops.core import checks
from driveops.ops._shared.voxel_grid.grid import Convention
from driveops.ops.voxelize import conventions
from driveops.ops.voxelize.runs import find_runs

_KEY_LIMITS = (2048, 2048, 256)  # mx_driving packs a cell into 11, 11 and 8 bits.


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
        sizes = checks.floats("voxel_size", voxel_size, 3)
        limits = checks.floats("coors_range", coors_range, 6)
        # Here mx_driving rounds half a cell to even.
        ends = [
            low + max(1, round((high - low) / size)) * size
            for low, high, size in zip(limits[:3], limits[3:], sizes, strict=True)
        ]
        return conventions.find_cells(points, sizes, (*limits[:3], *ends), Convention(reverses_axes=1))
    convention = Convention(reverses_axes=int(layout != "XYZ"), by_reciprocal=1)
    settings = (voxel_size, coors_range, max_points, max_voxels)
    voxels, cells, counts = conventions.find_voxels(points, settings, convention)
    return len(voxels), voxels, cells, counts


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
        self.voxel_size = voxel_size
        self.point_cloud_range = point_cloud_range
        self.max_num_points = max_num_points
        self.max_voxels = checks.integers("max_voxels", max_voxels, 2, minimum=-1)
        self.deterministic = deterministic
        self.layout = layout

    def forward(self, points: Tensor) -> Any:
        limits = (self.max_num_points, self.max_voxels[0 if self.training else 1])
        return voxelization(points, self.voxel_size, self.point_cloud_range, *limits, self.deterministic, self.layout)


def dynamic_scatter(feats: Tensor, coors: Tensor, reduce_type: str = "max") -> tuple[Tensor, Tensor]:
    """Cells of three columns are dropped from `_KEY_LIMITS` on. mx_driving takes no other number of columns."""
    if coors.dim() == 2 and coors.shape[1] == 3:
        checks.dtype("coors", coors, checks.INTEGERS)
        if _is_any_beyond(coors):
            warnings.warn(f"as in mx_driving, dynamic_scatter drops the coors from {_KEY_LIMITS} on", stacklevel=2)
            coors = coors.masked_fill((coors >= coors.new_tensor(_KEY_LIMITS)).any(dim=1, keepdim=True), -1)
    features, cells, _ = driveops.dynamic_scatter(feats, coors, reduce_type)
    return features, cells.int()


def _is_any_beyond(coors: Tensor) -> bool:
    largest = coors.amax(dim=0).tolist() if len(coors) else (0, 0, 0)
    return any(place >= limit for place, limit in zip(largest, _KEY_LIMITS, strict=True))


def unique_voxel(voxels: Tensor) -> tuple[Any, ...]:
    """An f32 tensor holds the keys' bits."""
    keys, starts, order = find_runs(voxels.view(torch.int32) if voxels.dtype is torch.float32 else voxels)
    return len(starts), keys.int(), starts.int(), order.int(), order[starts].int()


npu_dynamic_scatter = deprecated("npu_dynamic_scatter", dynamic_scatter)
DynamicScatterFunction = function_class("DynamicScatterFunction", dynamic_scatter)
