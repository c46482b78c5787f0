"""Fast PyTorch operators for camera and LiDAR perception."""

import importlib
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING

import torch.fx

from driveops import compat, nn
from driveops.compat.acceleration import accelerate
from driveops.core.plan import Plan
from driveops.core.planner import plan
from driveops.core.platform import Platform
from driveops.core.settings import backend, platform
from driveops.ops.add_relu.op import add_relu, add_relu_
from driveops.ops.aggregation.op import deformable_aggregation, flatten_feature_maps
from driveops.ops.attention.op import deformable_attention
from driveops.ops.bev.frustum import frustum_cells
from driveops.ops.bev.op import BevGroups, bev_groups, bev_pool
from driveops.ops.boxes.margin import nms as _  # noqa: F401 (a saved program may name its operator)
from driveops.ops.boxes.nms import nms_bev
from driveops.ops.boxes.overlap import box_iou_3d, box_iou_bev, box_overlap_bev
from driveops.ops.boxes.points import points_in_boxes, points_in_boxes_mask
from driveops.ops.deform_conv.op import deform_conv2d, deform_unfold, split_offset_mask
from driveops.ops.points.gathering import gather_points, interpolate_points
from driveops.ops.points.neighbours import ball_query, knn, radius_query
from driveops.ops.points.sampling import furthest_point_sample, furthest_sample_by_distance
from driveops.ops.pooling.op import max_pool2d
from driveops.ops.roi.op import roi_aware_pool3d, roi_point_pool3d
from driveops.ops.scatter.by_cell import dynamic_scatter, pillars_to_bev
from driveops.ops.scatter.op import scatter_add, scatter_max, scatter_mean
from driveops.ops.sparse.op import sparse_conv3d, sparse_inverse_conv3d, sparse_max_pool3d, submanifold_conv3d
from driveops.ops.sparse.tensor import SparseTensor
from driveops.ops.voxelize.hard import Voxels, hard_voxelize
from driveops.ops.voxelize.op import dynamic_voxelize, voxel_grid_size

__version__ = "0.1.0"

__all__ = [
    "BevGroups",
    "Plan",
    "Platform",
    "SparseTensor",
    "Voxels",
    "accelerate",
    "add_relu",
    "add_relu_",
    "backend",
    "ball_query",
    "bev_groups",
    "bev_pool",
    "box_iou_3d",
    "box_iou_bev",
    "box_overlap_bev",
    "compat",
    "deform_conv2d",
    "deform_unfold",
    "deformable_aggregation",
    "deformable_attention",
    "dynamic_scatter",
    "dynamic_voxelize",
    "flatten_feature_maps",
    "frustum_cells",
    "furthest_point_sample",
    "furthest_sample_by_distance",
    "gather_points",
    "hard_voxelize",
    "interpolate_points",
    "knn",
    "max_pool2d",
    "nms_bev",
    "nn",
    "pillars_to_bev",
    "plan",
    "platform",
    "points_in_boxes",
    "points_in_boxes_mask",
    "radius_query",
    "roi_aware_pool3d",
    "roi_point_pool3d",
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

# In a symbolic trace, a call of `driveops.<function>` on its placeholders is one node.
for _name in __all__:
    if isinstance(globals()[_name], FunctionType):
        torch.fx.wrap(_name)

if TYPE_CHECKING:  # A type checker would take any misspelt name for a module.
    from driveops import data as data
else:

    def __getattr__(name: str) -> ModuleType:
        """`driveops.data` loads on first use, since only it needs Pillow."""
        if name != "data":
            raise AttributeError(f"module 'driveops' has no attribute {name!r}")
        return importlib.import_module("driveops.data")
