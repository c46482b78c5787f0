from typing import Any

from torch import Tensor

from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform

_WORK_PER_BOX = 200  # Three logarithms, a sine and a cosine.


def for_boxes(platform: Platform, boxes: int) -> Plan:
    return streaming_plan("box", boxes, _WORK_PER_BOX, platform)


def draw_heatmap(
    platform: Platform, centres: Tensor, radii: Tensor, labels: Tensor, mask: Tensor, classes: int, grid_size: list[int]
) -> Plan:
    scans, boxes = radii.shape
    return streaming_plan("class of a scan", scans * classes, grid_size[0] * grid_size[1] + boxes, platform)


def decode_heatmap(platform: Platform, heatmap: Tensor, *_: Any) -> Plan:
    scans, classes, height, width = heatmap.shape
    return streaming_plan("scan", scans, 2 * classes * height * width + 1, platform)
