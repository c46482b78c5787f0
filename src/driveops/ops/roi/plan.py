from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform


def plan_boxes(boxes: int, points: int, platform: Platform) -> Plan:
    return streaming_plan("box", boxes, 2 * points + 8, platform)
