from driveops.core.plan import Plan, spread
from driveops.core.platform import Platform
from driveops.ops.attention.sizes import Sizes


def plan_queries(s: Sizes, platform: Platform) -> Plan:
    return spread("(batch, query)", s.batch * s.queries, s.heads * s.levels * s.points * (s.channels + 16), platform)


def plan_maps(s: Sizes, overlapping: bool, platform: Platform) -> Plan:
    """The backward pass, in which a core owns whole maps of a head; all of them, if they share rows."""
    work, together = s.queries * s.points * (s.channels + 16), s.levels if overlapping else 1
    return spread("(batch, head, level)", s.batch * s.heads * s.levels, work, platform, together)
