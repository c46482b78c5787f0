"""`iou3d_nms_cuda`. Boxes are (N, 7), and their overlap has the margin of mmcv's."""

import torch
from torch import Tensor

from driveops.compat.shared import boxes as conventions
from driveops.compat.shared.outputs import check_output, fill, fill_by
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.boxes.table import check_boxes
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.boxes.margin.overlap import IOU, aligned_overlap_with_margin
from driveops.ops.boxes.margin.reference import over_union

__all__ = [
    "boxes_aligned_iou_bev_cpu",
    "boxes_aligned_overlap_bev_gpu",
    "boxes_iou_bev_cpu",
    "boxes_iou_bev_gpu",
    "boxes_overlap_bev_gpu",
    "nms_gpu",
    "nms_normal_gpu",
    "paired_boxes_overlap_bev_gpu",
]


def boxes_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, output: Tensor) -> None:
    conventions.fill_overlaps(*_checked(boxes_a, boxes_b), output=output)


def boxes_iou_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, output: Tensor) -> None:
    a, b = _checked(boxes_a, boxes_b)
    fill_by(IOU, (a, b, conventions.NMS3D_MARGIN), (len(a), len(b)), output=output)


def boxes_aligned_overlap_bev_gpu(boxes_a: Tensor, boxes_b: Tensor, output: Tensor) -> None:
    _fill_pairs(output, aligned_overlap_with_margin(*_checked(boxes_a, boxes_b), conventions.NMS3D_MARGIN))


def boxes_aligned_iou_bev_cpu(boxes_a: Tensor, boxes_b: Tensor, output: Tensor) -> None:
    a, b = _checked(boxes_a, boxes_b)
    _fill_pairs(output, over_union(aligned_overlap_with_margin(a, b, conventions.NMS3D_MARGIN), a, b))


boxes_iou_bev_cpu = boxes_iou_bev_gpu
paired_boxes_overlap_bev_gpu = boxes_aligned_overlap_bev_gpu


@outside_graphs
def nms_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """The boxes come sorted. The kept rows fill the front of (N,) `keep`, which is on the CPU."""
    check_boxes("boxes", boxes, (7,), (2,), "N")
    return _keep(conventions.nms_with_margin(boxes.detach(), threshold), keep, len(boxes))


@outside_graphs
def nms_normal_gpu(boxes: Tensor, keep: Tensor, threshold: float) -> int:
    """Equal scores keep their order."""
    check_boxes("boxes", boxes, (7,), (2,), "N")
    return _keep(conventions.nms(boxes, boxes.new_zeros(len(boxes)), threshold, rotated=False), keep, len(boxes))


def _checked(boxes_a: Tensor, boxes_b: Tensor) -> tuple[Tensor, Tensor]:
    """In one dtype. A half type, as under autocast, is widened, since an area may overflow it."""
    check_boxes("boxes_a", boxes_a, (7,), (2,), "N")
    check_boxes("boxes_b", boxes_b, (7,), (2,), "M")
    dtype = compute_dtype(torch.promote_types(boxes_a.dtype, boxes_b.dtype))
    return boxes_a.detach().to(dtype), boxes_b.detach().to(dtype)


def _fill_pairs(output: Tensor, values: Tensor) -> None:
    """`output` is (N,) or (N, 1)."""
    fill(output=(output, values if output.dim() == 1 else values[:, None]))


def _keep(kept: Tensor, keep: Tensor, boxes: int) -> int:
    check_output("keep", keep, (boxes,), kept.dtype)
    fill(keep=(keep[: len(kept)], kept))
    return len(kept)
