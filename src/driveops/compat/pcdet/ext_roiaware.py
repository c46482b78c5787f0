"""`roiaware_pool3d_cuda`."""

from typing import Any

from torch import Tensor

import driveops
from driveops.compat.pcdet.boxes import CPU_MARGIN, with_margin
from driveops.compat.shared import roi_pooling
from driveops.compat.shared.boxes import fill_points_in_boxes
from driveops.compat.shared.outputs import fill
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops.roi.member_lists import Grids

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]

_METHODS = ("max", "avg")


def points_in_boxes_gpu(boxes: Tensor, points: Tensor, output: Tensor) -> None:
    """(B, M): the first box that holds each point, or −1."""
    fill_points_in_boxes(output, points, with_margin("boxes", boxes), every_box=False)


def points_in_boxes_cpu(boxes: Tensor, points: Tensor, output: Tensor) -> None:
    """(T, M): whether each box holds each point."""
    checks.rank("points", points, 2, "(M, 3)")
    fill(output=(output, driveops.points_in_boxes_mask(points, with_margin("boxes", boxes, CPU_MARGIN)).T))


@outside_graphs
def forward(
    rois: Tensor, points: Tensor, features: Tensor, argmax: Tensor, members: Tensor, pooled: Tensor, method: int
) -> None:
    roi_pooling.forward(Grids(members, pooled, argmax), points, features, rois, with_margin("rois", rois), method)


def pool(rois: Tensor, points: Tensor, features: Tensor, out_size: Any, slots: int, method: int) -> Tensor:
    return roi_pooling.pool_without_lists(points, features, rois, with_margin("rois", rois), out_size, slots, method)


def mend_module(module: Any) -> None:
    """On a CPU, OpenPCDet's `RoIAwarePool3d` passes the extension by."""
    own_forward = module.RoIAwarePool3d.forward

    def forward(layer: Any, rois: Tensor, pts: Tensor, pts_feature: Tensor, pool_method: str = "max") -> Tensor:
        if pool_method not in _METHODS or not is_plain_cpu_call(rois, pts, pts_feature):
            return own_forward(layer, rois, pts, pts_feature, pool_method)
        return pool(rois, pts, pts_feature, layer.out_size, layer.max_pts_each_voxel, _METHODS.index(pool_method))

    module.RoIAwarePool3d.forward = forward


backward = outside_graphs(roi_pooling.backward)
