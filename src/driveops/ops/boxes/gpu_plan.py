from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import GpuPlan, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform

WORD_BITS = 32
_ROWS, _PAIRS = 8, 128


def box_overlap(platform: Platform, a: Tensor, b: Tensor, *_: Any) -> GpuPlan:
    """Also for the NMS mask, whose words are a block's rows."""
    return launch(
        ceil_div(a.shape[0], _ROWS) * ceil_div(b.shape[0], WORD_BITS), platform, ROWS=_ROWS, COLUMNS=WORD_BITS
    )


def aligned_box_overlap(platform: Platform, a: Tensor, *_: Any) -> GpuPlan:
    return launch(ceil_div(a.shape[:-1].numel(), _PAIRS), platform, PAIRS=_PAIRS)


def points_in_boxes(platform: Platform, points: Tensor, *_: Any) -> GpuPlan:
    return launch(points.shape[:-2].numel() * ceil_div(points.shape[-2], 64), platform, POINTS=64, BOXES=16)
