"""Fast PyTorch operators for camera and LiDAR perception."""

from driveops.core.plan import Plan
from driveops.core.planner import plan
from driveops.core.platform import Platform
from driveops.core.settings import backend, platform
from driveops.ops.add_relu.op import add_relu, add_relu_
from driveops.ops.pooling.op import max_pool2d
from driveops.ops.voxelize.op import dynamic_voxelize, voxel_grid_size

__version__ = "0.1.0"
