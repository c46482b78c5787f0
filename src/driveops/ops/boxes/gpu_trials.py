"""Made-up boxes. Their centres and sizes lie on lattices that every dtype holds exactly."""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.core.trial import Source, Trial, for_backward
from driveops.ops._shared.boxes.table import FOOTPRINT, PARAMETERS
from driveops.ops.boxes import gpu_plan

NMS_THRESHOLD = 0.35  # No two `detections` have an IoU within 0.01 of it.
_SITES_A_SIDE = 15  # Of the square of places at which detections crowd.
_SITE_PITCH = 16


def _boxes(source: Source, count: int, like: Tensor, least_yaw: float) -> Tensor:
    """Many of them overlap, and a few are void. Up to quarter turns, the yaws are within 0.5 above `least_yaw`."""
    centres = source.integers(-24, 25, count, 3) * torch.tensor([1 / 8, 1 / 8, 1 / 32])
    sizes = source.integers(8, 33, count, 3) / 8
    yaws = source.uniform(least_yaw, least_yaw + 0.5, count, 1, dtype=torch.float32)
    yaws += source.integers(-4, 4, count, 1) * (math.pi / 2)
    boxes = torch.cat((centres, sizes, yaws), dim=1)
    boxes[5::29, 3] = 0
    boxes[6::31, 0] = torch.nan
    return _as(boxes, like)


def _as(boxes: Tensor, like: Tensor) -> Tensor:
    """With its columns and dtype. Extra columns hold NaN, which shows if one is read."""
    if like.shape[-1] == len(FOOTPRINT):
        return boxes[:, FOOTPRINT].to(like.dtype)
    return torch.nn.functional.pad(boxes, (0, like.shape[-1] - PARAMETERS), value=torch.nan).to(like.dtype)


def _two_sets(source: Source, rows: int, columns: int, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """No side of the first is nearly parallel to one of the second, where the gradient would hang on a rounding."""
    return _boxes(source, rows, a, least_yaw=0.1), _boxes(source, columns, b, least_yaw=0.9)


def _every_pair(source: Source, a: Tensor, b: Tensor, measure: str) -> tuple[Any, ...]:
    """On a real device, both gradients are sums of several parts."""
    columns = min(gpu_plan.PART_COLUMNS + 13, 17 * source.programs)
    return *_two_sets(source, 2 * source.programs + 5, columns, a, b), measure


def _aligned_pairs(source: Source, a: Tensor, b: Tensor, measure: str) -> tuple[Any, ...]:
    pairs = source.programs * gpu_plan.PAIRS - 1
    return *_two_sets(source, pairs, pairs, a, b), measure


def _scenes(source: Source, points: Tensor, boxes: Tensor, every_box: bool) -> tuple[Any, ...]:
    """Two scans. The kernel rounds each step as the CPU does, so a point near a face does no harm."""
    scans = source.normal(2, source.programs // 2 * gpu_plan.POINTS - 1, 4, dtype=points.dtype) * 2
    return scans, _boxes(source, 2 * 37, boxes, least_yaw=0.1).view(2, 37, -1), every_box


def detections(source: Source, count: int, like: Tensor) -> Tensor:
    """Crowds of a few kinds of boxes, so that there are only a few IoUs. Some crowds are large and many are tiny."""
    sites = (source.uniform(0, 1, count, dtype=torch.float32) ** 8 * (_SITES_A_SIDE**2 - 1)).long()
    boxes = torch.tensor([0.0, 0, 0, 4, 2, 1, 0]).repeat(count, 1)
    boxes[:, 0] = (sites // _SITES_A_SIDE - _SITES_A_SIDE // 2) * _SITE_PITCH + source.integers(0, 4, count)
    boxes[:, 1] = (sites % _SITES_A_SIDE - _SITES_A_SIDE // 2) * _SITE_PITCH
    boxes[:, 6] = 0.25 + source.integers(0, 2, count) * 2.5
    boxes[7::301, 0] = torch.nan
    return _as(boxes, like)


def detection_count(source: Source) -> int:
    """Pairs enough to fill the device. A real one gets a second band."""
    return min(gpu_plan.BAND + 301, 9 * source.programs**2)


def _scored_detections(
    source: Source, boxes: Tensor, scores: Tensor, labels: Tensor | None, _: float
) -> tuple[Any, ...]:
    count = detection_count(source)
    made_scores = source.integers(1, 200, count, dtype=scores.dtype)
    made_scores[3::97] = torch.nan
    made_labels = None if labels is None else source.integers(0, 3, count, dtype=labels.dtype)
    return detections(source, count, boxes), made_scores, made_labels, NMS_THRESHOLD


def _columns_and_measure(a: Tensor, b: Tensor, measure: str) -> tuple[int, int, str]:
    return a.shape[-1], b.shape[-1], measure


box_overlap = Trial(_columns_and_measure, _every_pair)
box_overlap_backward = for_backward(box_overlap, lambda a, b, _: a.new_empty((len(a), len(b))))
aligned_box_overlap = Trial(_columns_and_measure, _aligned_pairs)
aligned_box_overlap_backward = for_backward(aligned_box_overlap, lambda a, *_: a.new_empty(len(a)))
nms_bev = Trial(lambda boxes, *_: min(boxes.shape[1], PARAMETERS), _scored_detections)
points_in_boxes = Trial(lambda points, boxes, every_box: every_box, _scenes)
