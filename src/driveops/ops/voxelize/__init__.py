"""Points to voxel cells."""

from driveops.ops.voxelize.hard import Voxels, hard_voxelize
from driveops.ops.voxelize.op import dynamic_voxelize, voxel_grid_size

__all__ = ["Voxels", "dynamic_voxelize", "hard_voxelize", "voxel_grid_size"]
