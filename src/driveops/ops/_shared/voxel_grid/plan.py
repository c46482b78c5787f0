from typing import Any

from torch import Tensor

from driveops.core.plan import MOST_LANES, Plan, cached, streaming_plan
from driveops.core.platform import Platform

_WORK_PER_POINT = 16


def dynamic_voxelize(platform: Platform, points: Tensor, *_: Any) -> Plan:
    return _divide_points(platform, points.shape[0])


@cached
def _divide_points(platform: Platform, points: int) -> Plan:
    if platform.rules == "cpu":
        return streaming_plan("point", points, _WORK_PER_POINT, platform, multiple=MOST_LANES)
    each, remainder = divmod(points, platform.matrix_cores)
    shares = (each,) * (platform.matrix_cores - 1) + (each + remainder,)
    return Plan("point", tuple(share for share in shares if share), tile=max(each + remainder, 1))
