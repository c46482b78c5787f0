import dataclasses

from torch import Tensor

from driveops.core.plan import Plan, cached, ceil_div, cores_for, even_shares, no_room, shares_of
from driveops.core.platform import Platform
from driveops.ops.aggregation.sizes import Sizes, measure

_ASCEND_FIXED_ELEMENTS = 10_240
_ASCEND_FIXED_ROWS = 15  # Of C channels each.
_ROWS_AT_A_TIME = 16
_SUM_BYTES = 4

# Estimates of work, as `cores_for` counts it.
_WORK_TO_LOCATE = 16
_WORK_TO_BUCKET = 8


@dataclasses.dataclass(frozen=True)
class AggregationPlan(Plan):
    """For the forward pass and the gradients of the locations and weights. The tile counts anchors.

    Attributes:
        sample_lists: Puts each sample in the linked list of its cell.
        feature_gradient: Collects each feature row's gradient from those lists.
    """

    sample_lists: Plan
    feature_gradient: Plan


def deformable_aggregation(platform: Platform, features: Tensor, *rest: Tensor) -> AggregationPlan:
    return plan_anchors(measure(features, *rest), features.itemsize, platform)


@cached
def plan_anchors(sizes: Sizes, itemsize: int, platform: Platform) -> AggregationPlan:
    anchors = sizes.batch * sizes.anchors
    maps = sizes.batch * sizes.cameras * sizes.levels
    samples = maps * sizes.anchors * sizes.points
    if platform.rules == "ascend":
        level_buffers = 2 * sizes.levels * (sizes.channels + sizes.groups)
        locations = 2 * sizes.points * sizes.cameras
        fixed_bytes = itemsize * (
            _ASCEND_FIXED_ELEMENTS + _ASCEND_FIXED_ROWS * sizes.channels + level_buffers + locations
        )
        tile = (platform.fast_memory - fixed_bytes) // (itemsize * max(1, sizes.channels))
        if tile < 1:
            raise no_room(platform, "deformable_aggregation", fixed_bytes + itemsize * sizes.channels)
        shares = shares_of(anchors, ceil_div(anchors, platform.vector_cores))
        list_cores = row_cores = platform.vector_cores
    else:
        tile = max(1, platform.fast_memory // (_SUM_BYTES * max(1, sizes.channels)))
        shares = even_shares(anchors, cores_for(samples * (sizes.channels + _WORK_TO_LOCATE), platform))
        list_cores = cores_for(_WORK_TO_BUCKET * samples, platform)
        row_cores = cores_for((samples + sizes.batch * sizes.rows) * sizes.channels, platform)
    return AggregationPlan(
        "(batch, anchor)",
        shares,
        tile,
        sample_lists=Plan("(batch, camera, level)", even_shares(maps, list_cores), tile=1),
        feature_gradient=Plan(
            "(batch, feature row)", even_shares(sizes.batch * sizes.rows, row_cores), tile=_ROWS_AT_A_TIME
        ),
    )
