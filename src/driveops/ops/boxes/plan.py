from typing import Any

from torch import Tensor

from driveops.core.plan import MOST_LANES, Plan, streaming_plan
from driveops.core.platform import Platform

_WORK_PER_OVERLAP = 128
_WORK_PER_PAIR = 4  # Among all pairs, most are too far apart to need their overlap worked out.


def box_overlap(platform: Platform, a: Tensor, b: Tensor, *_: Any) -> Plan:
    return streaming_plan("box of a", a.shape[0], _WORK_PER_PAIR * b.shape[0], platform)


def aligned_box_overlap(platform: Platform, a: Tensor, *_: Any) -> Plan:
    return streaming_plan("pair", a.shape[:-1].numel(), _WORK_PER_OVERLAP, platform, multiple=MOST_LANES)


def points_in_boxes(platform: Platform, points: Tensor, boxes: Tensor, *_: Any) -> Plan:
    work_per_point = 2 * boxes.shape[-2] + 8
    return streaming_plan("point", points.shape[:-1].numel(), work_per_point, platform)
