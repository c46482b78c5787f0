from torch import Tensor

from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform


def count_links(sources: Tensor | None, targets: Tensor | None) -> int:
    return next(each.numel() for each in (sources, targets) if each is not None)


def run_length(links: int, rows: int) -> int:
    """How many links each row gets when they are dealt out."""
    return max(1, links // max(1, rows))


def plan_sums(links: int, size: int, width: int, platform: Platform) -> Plan:
    """Lists differ greatly in length, so links count as well as rows. A core moves its bounds to whole lists."""
    return streaming_plan("output row or link", size + links if size else 0, width + 8, platform)


def plan_products(links: int, width: int, platform: Platform) -> Plan:
    return streaming_plan("link", links, 2 * width + 8, platform)
