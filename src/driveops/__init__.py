"""Fast PyTorch operators for camera and LiDAR perception."""

import importlib
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING

import torch.fx

from driveops import compat, nn
from driveops.compat.acceleration import accelerate
from driveops.compat.inference.optimize import optimize_for_inference
from driveops.core.memory_limit import set_memory_limit
from driveops.core.plan import Plan
from driveops.core.planner import plan
from driveops.core.platform import Platform
from driveops.core.settings import backend, platform
from driveops.ops.add_relu import add_relu, add_relu_
from driveops.ops.aggregation import deformable_aggregation, flatten_feature_maps
from driveops.ops.attention import deformable_attention, grouped_sample
from driveops.ops.bev import BevGroups, bev_groups, bev_pool, frustum_cells
from driveops.ops.boxes import (
    box_iou_3d,
    box_iou_bev,
    box_overlap_bev,
    nms_bev,
    points_in_boxes,
    points_in_boxes_mask,
    quadrilateral_iou,
)
from driveops.ops.deform_conv import deform_conv2d, deform_unfold, split_offset_mask
from driveops.ops.heatmap import Detections, HeatmapTargets, decode_heatmap, heatmap_targets
from driveops.ops.losses import gaussian_focal_loss, sigmoid_focal_loss
from driveops.ops.points import (
    ball_query,
    cylinder_query,
    furthest_point_sample,
    furthest_sample_by_distance,
    gather_points,
    interpolate_points,
    knn,
    radius_query,
    vector_pool,
    voxel_query,
)
from driveops.ops.pooling import max_pool2d
from driveops.ops.roi import roi_align_rotated, roi_aware_pool3d, roi_point_pool3d
from driveops.ops.scatter import (
    dynamic_scatter,
    pillars_to_bev,
    scatter_add,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_reduce,
    scatter_softmax,
    segment_reduce,
)
from driveops.ops.sparse import (
    SparseTensor,
    sparse_add,
    sparse_avg_pool1d,
    sparse_avg_pool2d,
    sparse_avg_pool3d,
    sparse_conv1d,
    sparse_conv2d,
    sparse_conv3d,
    sparse_conv_transpose1d,
    sparse_conv_transpose2d,
    sparse_conv_transpose3d,
    sparse_global_avg_pool,
    sparse_global_max_pool,
    sparse_inverse_conv1d,
    sparse_inverse_conv2d,
    sparse_inverse_conv3d,
    sparse_max_pool1d,
    sparse_max_pool2d,
    sparse_max_pool3d,
    sparse_to_bev,
    submanifold_conv1d,
    submanifold_conv2d,
    submanifold_conv3d,
)
from driveops.ops.voxelize import VoxelMeans, Voxels, dynamic_voxelize, hard_voxelize, voxel_grid_size, voxel_means

__version__ = "0.2.0"

__all__ = [
    "BevGroups",
    "Detections",
    "HeatmapTargets",
    "Plan",
    "Platform",
    "SparseTensor",
    "VoxelMeans",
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
    "cylinder_query",
    "decode_heatmap",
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
    "gaussian_focal_loss",
    "grouped_sample",
    "hard_voxelize",
    "heatmap_targets",
    "interpolate_points",
    "knn",
    "max_pool2d",
    "nms_bev",
    "nn",
    "optimize_for_inference",
    "pillars_to_bev",
    "plan",
    "platform",
    "points_in_boxes",
    "points_in_boxes_mask",
    "quadrilateral_iou",
    "radius_query",
    "roi_align_rotated",
    "roi_aware_pool3d",
    "roi_point_pool3d",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_reduce",
    "scatter_softmax",
    "segment_reduce",
    "set_memory_limit",
    "sigmoid_focal_loss",
    "sparse_add",
    "sparse_avg_pool1d",
    "sparse_avg_pool2d",
    "sparse_avg_pool3d",
    "sparse_conv1d",
    "sparse_conv2d",
    "sparse_conv3d",
    "sparse_conv_transpose1d",
    "sparse_conv_transpose2d",
    "sparse_conv_transpose3d",
    "sparse_global_avg_pool",
    "sparse_global_max_pool",
    "sparse_inverse_conv1d",
    "sparse_inverse_conv2d",
    "sparse_inverse_conv3d",
    "sparse_max_pool1d",
    "sparse_max_pool2d",
    "sparse_max_pool3d",
    "sparse_to_bev",
    "split_offset_mask",
    "submanifold_conv1d",
    "submanifold_conv2d",
    "submanifold_conv3d",
    "vector_pool",
    "voxel_grid_size",
    "voxel_means",
    "voxel_query",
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
