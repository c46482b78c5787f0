from torch import Tensor

from driveops.core.plan import Plan, cores_for, even_shares, streaming_plan
from driveops.core.platform import Platform
from driveops.ops.attention.sizes import Sizes, measure

_WORK_TO_LOCATE = 16  # For each sample or pixel besides its channels, as `cores_for` counts work.


def deformable_attention(platform: Platform, *arguments: Tensor) -> Plan:
    return plan_queries(measure(*arguments), platform)


def plan_queries(sizes: Sizes, platform: Platform) -> Plan:
    """A core copies each head that it meets, so one is shared only among as many as its samples pay for."""
    heads = sizes.batch * sizes.heads
    samples_per_head = sizes.queries * sizes.levels * sizes.points
    work = heads * (samples_per_head + sizes.rows) * (sizes.channels + _WORK_TO_LOCATE)
    most_cores_per_head = 1 + samples_per_head // max(1, sizes.rows)
    cores = min(cores_for(work, platform), heads * most_cores_per_head)
    return Plan("(batch, head, query)", even_shares(heads * sizes.queries, cores), tile=1)


def plan_maps(sizes: Sizes, overlapping: bool, platform: Platform) -> Plan:
    """The backward pass, in which a core owns whole maps of a head; all of them, if they share rows."""
    maps = sizes.batch * sizes.heads * sizes.levels
    work_per_map = (sizes.queries * sizes.points + sizes.rows) * (sizes.channels + _WORK_TO_LOCATE)
    maps_together = sizes.levels if overlapping else 1
    return streaming_plan("(batch, head, level)", maps, work_per_map, platform, multiple=maps_together)
