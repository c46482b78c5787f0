"""`roiaware_pool3d_cuda`."""

from torch import Tensor

import driveops
from driveops.compat.pcdet.boxes import CPU_MARGIN, with_margin
from driveops.compat.shared import roi_pooling
from driveops.compat.shared.boxes import fill_points_in_boxes
from driveops.compat.shared.outputs import fill
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.roi.member_lists import Grids

__all__ = ["backward", "forward", "points_in_boxes_cpu", "points_in_boxes_gpu"]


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


backward = outside_graphs(roi_pooling.backward)
