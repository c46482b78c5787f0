from driveops.ops.voxelize.reference import dynamic_voxelize

__all__ = ["dynamic_voxelize"]
