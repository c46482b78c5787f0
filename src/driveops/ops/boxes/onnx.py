"""All pairs are tested by their circles, and only those that meet get the reference's exact overlap."""

import torch
from torch import Tensor

from driveops.core.tensors import widest_dtype
from driveops.ops._shared.boxes.table import describe
from driveops.ops._shared.onnx_rows import numbering, pick, rows_where, stable_order
from driveops.ops.boxes.reference import aligned_box_overlap as aligned_box_overlap


def box_overlap(a: Tensor, b: Tensor, measure: str) -> Tensor:
    rows, columns = _circles_meet(a, b).nonzero().unbind(1)
    overlaps = aligned_box_overlap(pick(a, rows), pick(b, columns), measure).to(a.dtype)
    matrix = a.new_zeros(a.shape[0] * b.shape[0]).scatter(0, rows * b.shape[0] + columns, overlaps)
    return matrix.view(a.shape[0], b.shape[0])


def nms_bev(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    """Starting from all, it keeps the boxes that no kept one suppresses, until nothing changes.

    Each round settles at least the best box that was still open, so this ends where the greedy order does.
    """
    order = stable_order(scores.where(~scores.isnan(), -torch.inf), descending=True)
    boxes = pick(boxes, order)
    ranks = numbering(boxes)
    candidates = _circles_meet(boxes, boxes) & (ranks[:, None] < ranks)
    if labels is not None:
        labels = pick(labels, order)
        candidates = candidates & (labels[:, None] == labels)
    better, worse = candidates.nonzero().unbind(1)
    suppressing = rows_where(aligned_box_overlap(pick(boxes, better), pick(boxes, worse), "iou") > iou_threshold)
    better = pick(better, suppressing)
    worse = pick(worse, suppressing)

    def step(is_kept: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        suppressors = torch.zeros_like(is_kept).scatter_add(0, worse, is_kept.gather(0, better))
        is_still_kept = (suppressors == 0).long()
        return is_still_kept, (is_still_kept - is_kept).abs().sum()

    is_kept, _ = torch.while_loop(lambda _, changes: changes > 0, step, (torch.ones_like(ranks), ranks.new_ones(())))
    return pick(order, rows_where(is_kept))


def _circles_meet(a: Tensor, b: Tensor) -> Tensor:
    """(N, M). A void box has a radius of −∞."""
    first, second = (describe(boxes.detach(), widest_dtype(boxes.device), solid=False) for boxes in (a, b))
    along_x = first.x[:, None] - second.x
    along_y = first.y[:, None] - second.y
    return (along_x * along_x + along_y * along_y).sqrt() < first.radius[:, None] + second.radius
