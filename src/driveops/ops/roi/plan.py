from driveops.core.plan import Plan, spread
from driveops.core.platform import Platform


def plan_boxes(boxes: int, points: int, platform: Platform) -> Plan:
    return spread("box", boxes, 2 * points + 8, platform)
