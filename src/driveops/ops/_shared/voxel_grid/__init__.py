"""The cell of a point in a voxel grid."""
