from driveops.core.plan import Plan, ceil_div, spread
from driveops.core.platform import Platform


def plan_scans(scans: int, points: int, platform: Platform) -> Plan:
    """For building trees and for sampling, whose steps within a scan depend on one another."""
    return spread("scan", scans, 128 * ceil_div(points, max(1, scans)), platform)


def plan_queries(queries: int, slots: int, platform: Platform) -> Plan:
    return spread("query", queries if slots else 0, 512 + 16 * slots, platform)
