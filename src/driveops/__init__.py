"""Fast PyTorch operators for camera and LiDAR perception."""

from driveops import nn
from driveops.core.plan import Plan
from driveops.core.planner import plan
from driveops.core.platform import Platform
from driveops.core.settings import backend, platform
from driveops.ops.add_relu.op import add_relu, add_relu_
from driveops.ops.aggregation.op import deformable_aggregation, flatten_feature_maps
from driveops.ops.deform_conv.op import deform_conv2d, deform_unfold, split_offset_mask
from driveops.ops.pooling.op import max_pool2d
from driveops.ops.voxelize.op import dynamic_voxelize, voxel_grid_size

__version__ = "0.1.0"

__all__ = [
    "Plan",
    "Platform",
    "add_relu",
    "add_relu_",
    "backend",
    "deform_conv2d",
    "deform_unfold",
    "deformable_aggregation",
    "dynamic_voxelize",
    "flatten_feature_maps",
    "max_pool2d",
    "nn",
    "plan",
    "platform",
    "split_offset_mask",
    "voxel_grid_size",
]
