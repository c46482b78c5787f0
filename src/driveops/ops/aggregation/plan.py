import dataclasses

from driveops.core.plan import Plan, cached, ceil_div, cores_for, even_shares, no_room, shares_of
from driveops.core.platform import Platform
from driveops.ops.aggregation.sizes import Sizes

_ASCEND_FIXED_ELEMENTS = 10_240
_ROWS_AT_A_TIME = 16


@dataclasses.dataclass(frozen=True)
class AggregationPlan(Plan):
    """For the forward pass and the gradients of the locations and weights. The tile counts anchors.

    Attributes:
        sample_lists: Files each sample under its cell.
        feature_gradient: Collects each feature row's gradient from those lists.
    """

    sample_lists: Plan
    feature_gradient: Plan


@cached
def plan_anchors(s: Sizes, itemsize: int, platform: Platform) -> AggregationPlan:
    anchors, maps = s.batch * s.anchors, s.batch * s.cameras * s.levels
    samples = maps * s.anchors * s.points
    if platform.rules == "ascend":
        per_level = 2 * s.levels * (s.channels + s.groups)
        fixed = itemsize * (_ASCEND_FIXED_ELEMENTS + 15 * s.channels + per_level + 2 * s.points * s.cameras)
        tile = (platform.fast_memory - fixed) // (itemsize * max(1, s.channels))
        if tile < 1:
            raise no_room(platform, "deformable_aggregation", fixed + itemsize * s.channels)
        shares = shares_of(anchors, ceil_div(anchors, platform.vector_cores))
        list_cores = row_cores = platform.vector_cores
    else:
        tile = max(1, platform.fast_memory // (4 * max(1, s.channels)))
        shares = even_shares(anchors, cores_for(samples * (s.channels + 16), platform))
        list_cores = cores_for(8 * samples, platform)
        row_cores = cores_for((samples + s.batch * s.rows) * s.channels, platform)
    return AggregationPlan(
        "(batch, anchor)",
        shares,
        tile,
        sample_lists=Plan("(batch, camera, level)", even_shares(maps, list_cores), tile=1),
        feature_gradient=Plan("(batch, feature row)", even_shares(s.batch * s.rows, row_cores), _ROWS_AT_A_TIME),
    )
