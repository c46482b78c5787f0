from driveops.core.plan import Plan, spread
from driveops.core.platform import Platform


def plan_queries(queries: int, slots: int, platform: Platform) -> Plan:
    return spread("query", queries if slots else 0, 512 + 16 * slots, platform)
