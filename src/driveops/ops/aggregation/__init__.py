"""Deformable aggregation of multi-camera, multi-scale features (Sparse4D)."""

from driveops.ops.aggregation.op import deformable_aggregation, flatten_feature_maps

__all__ = ["deformable_aggregation", "flatten_feature_maps"]
