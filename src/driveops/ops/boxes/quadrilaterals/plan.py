from torch import Tensor

from driveops.core.plan import MOST_LANES, Plan, streaming_plan
from driveops.core.platform import Platform

_WORK_PER_OVERLAP = 256
_WORK_PER_PAIR = 4  # Among all pairs, most are too far apart to need their overlap worked out.


def count_pairs(a: Tensor, b: Tensor, aligned: bool) -> int:
    return a.shape[:-2].numel() * (1 if aligned else b.shape[0])


def quadrilateral_iou(platform: Platform, a: Tensor, b: Tensor, aligned: bool) -> Plan:
    work = _WORK_PER_OVERLAP if aligned else _WORK_PER_PAIR
    return streaming_plan("pair", count_pairs(a, b, aligned), work, platform, multiple=MOST_LANES)
