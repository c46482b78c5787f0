"""Deformable aggregation of multi-camera, multi-scale features (Sparse4D)."""
