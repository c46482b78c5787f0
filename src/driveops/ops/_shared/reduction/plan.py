import math

from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform

REDUCTIONS = ("sum", "mean", "max")
MEAN, MAX = REDUCTIONS.index("mean"), REDUCTIONS.index("max")


def plan_groups(shape: tuple[int, ...], size: int, platform: Platform) -> Plan:
    return streaming_plan("output row", size, (math.prod(shape[1:]) + 8) * (1 + shape[0] // max(1, size)), platform)
