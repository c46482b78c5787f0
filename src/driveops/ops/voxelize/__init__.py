"""Points to voxel cells."""

from driveops.ops.voxelize.hard import VoxelMeans, Voxels, hard_voxelize, voxel_means
from driveops.ops.voxelize.op import dynamic_voxelize, voxel_grid_size

__all__ = ["VoxelMeans", "Voxels", "dynamic_voxelize", "hard_voxelize", "voxel_grid_size", "voxel_means"]
