"""Soft suppression, and the groups of plain suppression. mmcv's wrappers bring the boxes to the CPU."""

import itertools

import torch
from torch import Tensor

from driveops.compat.shared.outputs import check_output, fill
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.boxes.soft_nms import METHODS, soft_nms, suppression_groups


@outside_graphs
def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """The leading rows of `dets` get the kept boxes, each followed by its lowered score."""
    check_output("dets", dets, (len(boxes), 5), boxes.dtype)
    name = METHODS[checks.integer("method", method, minimum=0, maximum=len(METHODS) - 1)]
    kept, lowered = soft_nms(boxes, scores, iou_threshold, sigma, min_score, name, offset)
    fill(dets=(dets[: len(kept)], torch.cat((boxes.detach()[kept], lowered[:, None]), dim=1)))
    return kept


@outside_graphs
def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    checks.shape("dets", dets, (*dets.shape[:1], 5), "(N, 5)")
    rows, sizes = suppression_groups(dets[:, :4], dets[:, 4], iou_threshold)
    members = iter(rows.tolist())
    return [list(itertools.islice(members, size)) for size in sizes.tolist()]
