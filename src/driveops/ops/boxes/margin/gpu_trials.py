"""Among these boxes, no corner is about as far from another box as the margin, where the area would jump."""

from typing import Any

from torch import Tensor

from driveops.core.trial import Source, Trial
from driveops.ops.boxes.gpu_trials import NMS_THRESHOLD, detection_count, detections

_MARGIN = 0.375  # Wide, so that it changes many areas.


def _every_pair(source: Source, a: Tensor, b: Tensor, _: float) -> tuple[Any, ...]:
    return detections(source, 2 * source.programs + 1, a), detections(source, 63, b), _MARGIN


def _aligned_pairs(source: Source, a: Tensor, b: Tensor, _: float) -> tuple[Any, ...]:
    first, second, margin = _every_pair(source, a, b, _MARGIN)
    return first.repeat_interleave(len(second), dim=0), second.repeat(len(first), 1), margin


def _sorted_detections(source: Source, boxes: Tensor, *_: Any) -> tuple[Any, ...]:
    return detections(source, detection_count(source), boxes), NMS_THRESHOLD, _MARGIN


def _columns(a: Tensor, b: Tensor, _: float) -> tuple[int, int]:
    return a.shape[1], b.shape[1]


overlap_with_margin = Trial(_columns, _every_pair)
iou_with_margin = overlap_with_margin
aligned_overlap_with_margin = Trial(_columns, _aligned_pairs)
nms_with_margin = Trial(lambda boxes, *_: boxes.shape[1], _sorted_detections)
