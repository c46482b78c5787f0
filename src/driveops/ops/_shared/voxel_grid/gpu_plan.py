from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import GpuPlan, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform

_POINTS = 512


def dynamic_voxelize(platform: Platform, points: Tensor, *_: Any) -> GpuPlan:
    return launch(ceil_div(points.shape[0], _POINTS), platform, POINTS=_POINTS)
