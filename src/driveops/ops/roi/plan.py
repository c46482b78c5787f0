from typing import Any

from torch import Tensor

from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform


def roi_members(platform: Platform, points: Tensor, boxes: Tensor, *_: Any) -> Plan:
    work_per_box = 2 * points.shape[-2] + 8
    return streaming_plan("box", boxes.shape[:-1].numel(), work_per_box, platform)


roi_first_points = roi_members
