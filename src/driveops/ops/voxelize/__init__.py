"""Points to voxel cells."""
