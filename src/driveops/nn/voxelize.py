from collections.abc import Sequence

import torch
from torch import Tensor, nn

from driveops.core import checks
from driveops.ops.voxelize.op import dynamic_voxelize, voxel_grid_size

torch.fx.wrap("dynamic_voxelize")  # One node of a symbolic trace.


class DynamicVoxelization(nn.Module):
    """`driveops.dynamic_voxelize` on a fixed grid: (N, F) points to (N, 3) cells.

    Attributes:
        grid_size: The number of cells along x, y and z.
    """

    def __init__(self, voxel_size: Sequence[float], point_range: Sequence[float]) -> None:
        super().__init__()
        self.voxel_size = checks.floats("voxel_size", voxel_size, 3)
        self.point_range = checks.floats("point_range", point_range, 6)
        self.grid_size = voxel_grid_size(self.voxel_size, self.point_range)

    def forward(self, points: Tensor) -> Tensor:
        return dynamic_voxelize(points, self.voxel_size, self.point_range)

    def extra_repr(self) -> str:
        return f"voxel_size={self.voxel_size}, point_range={self.point_range}"
