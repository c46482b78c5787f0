"""Fast PyTorch operators for camera and LiDAR perception."""

from driveops import nn
from driveops.core.plan import Plan
from driveops.core.planner import plan
from driveops.core.platform import Platform
from driveops.core.settings import backend, platform
from driveops.ops.add_relu.op import add_relu, add_relu_
from driveops.ops.aggregation.op import deformable_aggregation, flatten_feature_maps
from driveops.ops.boxes.nms import nms_bev
from driveops.ops.boxes.overlap import box_iou_3d, box_iou_bev, box_overlap_bev
from driveops.ops.boxes.points import points_in_boxes, points_in_boxes_mask
from driveops.ops.deform_conv.op import deform_conv2d, deform_unfold, split_offset_mask
from driveops.ops.pooling.op import max_pool2d
from driveops.ops.scatter.by_cell import dynamic_scatter, pillars_to_bev
from driveops.ops.scatter.op import scatter_add, scatter_max, scatter_mean
from driveops.ops.sparse.op import sparse_conv3d, sparse_inverse_conv3d, sparse_max_pool3d, submanifold_conv3d
from driveops.ops.sparse.tensor import SparseTensor
from driveops.ops.voxelize.hard import Voxels, hard_voxelize
from driveops.ops.voxelize.op import dynamic_voxelize, voxel_grid_size

__version__ = "0.1.0"

__all__ = [
    "Plan",
    "Platform",
    "SparseTensor",
    "Voxels",
    "add_relu",
    "add_relu_",
    "backend",
    "box_iou_3d",
    "box_iou_bev",
    "box_overlap_bev",
    "deform_conv2d",
    "deform_unfold",
    "deformable_aggregation",
    "dynamic_scatter",
    "dynamic_voxelize",
    "flatten_feature_maps",
    "hard_voxelize",
    "max_pool2d",
    "nms_bev",
    "nn",
    "pillars_to_bev",
    "plan",
    "platform",
    "points_in_boxes",
    "points_in_boxes_mask",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "sparse_conv3d",
    "sparse_inverse_conv3d",
    "sparse_max_pool3d",
    "split_offset_mask",
    "submanifold_conv3d",
    "voxel_grid_size",
]
