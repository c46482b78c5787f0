from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform

_WORK_PER_OVERLAP = 128


def plan_pairwise(rows: int, columns: int, platform: Platform) -> Plan:
    return streaming_plan("box of a", rows, 4 * columns, platform)


def plan_aligned(pairs: int, platform: Platform) -> Plan:
    return streaming_plan("pair", pairs, _WORK_PER_OVERLAP, platform, multiple=16)


def plan_points(points: int, boxes: int, platform: Platform) -> Plan:
    return streaming_plan("point", points, 2 * boxes + 8, platform)
