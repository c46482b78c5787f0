from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform


def plan_queries(queries: int, slots: int, platform: Platform) -> Plan:
    return streaming_plan("query", queries if slots else 0, 512 + 16 * slots, platform)
