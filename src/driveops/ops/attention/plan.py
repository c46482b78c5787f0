from driveops.core.plan import Plan, cores_for, even_shares, streaming_plan
from driveops.core.platform import Platform
from driveops.ops.attention.sizes import Sizes


def plan_queries(s: Sizes, platform: Platform) -> Plan:
    """A core copies each head that it meets, so one is shared only among as many as its samples pay for."""
    heads, samples = s.batch * s.heads, s.queries * s.levels * s.points
    cores = min(
        cores_for(heads * (samples + s.rows) * (s.channels + 16), platform), heads * (1 + samples // max(1, s.rows))
    )
    return Plan("(batch, head, query)", even_shares(heads * s.queries, cores), tile=1)


def plan_maps(s: Sizes, overlapping: bool, platform: Platform) -> Plan:
    """The backward pass, in which a core owns whole maps of a head; all of them, if they share rows."""
    work, together = (s.queries * s.points + s.rows) * (s.channels + 16), s.levels if overlapping else 1
    return streaming_plan("(batch, head, level)", s.batch * s.heads * s.levels, work, platform, together)
