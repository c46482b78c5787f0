from torch import Tensor

from driveops.core.plan import FLOATS_PER_LINE, Plan, streaming_plan
from driveops.core.platform import Platform

_WORK_TO_FIND_ROW = 8  # Besides its channels, as `cores_for` counts work.


def sum_links(
    platform: Platform,
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
) -> Plan:
    return plan_sums(count_links(sources, targets), size, features.shape[1], platform)


def count_links(sources: Tensor | None, targets: Tensor | None) -> int:
    return next(each.numel() for each in (sources, targets) if each is not None)


def run_length(links: int, rows: int) -> int:
    """How many consecutive links each row has, at an end of the links that has no index."""
    return max(1, links // max(1, rows))


def plan_sums(links: int, size: int, width: int, platform: Platform) -> Plan:
    """Rows differ greatly in their number of links, so both count. A core moves its bounds to whole rows."""
    units = size + links if size else 0
    return streaming_plan("output row or link", units, width + _WORK_TO_FIND_ROW, platform)


def plan_copies(links: int, width: int, platform: Platform) -> Plan:
    return streaming_plan("link", links, 2 * width + 2, platform)


def plan_products(links: int, width: int, platform: Platform) -> Plan:
    return streaming_plan("link", links, 2 * width + _WORK_TO_FIND_ROW, platform)


def targets_per_tile(width: int, platform: Platform) -> int:
    """Their sums take up to an eighth of the cache, so that each plane gets a long run of whole lines."""
    lines = platform.fast_memory // (8 * 4 * FLOATS_PER_LINE * width)
    return FLOATS_PER_LINE * max(1, lines)
