from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import GpuPlan, alignment, block_for, launch
from driveops.core.plan import cached, ceil_div
from driveops.core.platform import Platform
from driveops.ops._shared.links.plan import count_links

_WARP_BLOCK = 512  # Elements. Twice as many spill registers.


def sum_links(platform: Platform, features: Tensor, _: Any, sources: Any, targets: Any, *rest: Any) -> GpuPlan:
    is_long = targets is not None and count_links(sources, targets) >= 2 * rest[-1]
    return for_sums(platform, rest[-1], features.shape[1], is_long)


@cached
def for_sums(platform: Platform, size: int, width: int, is_long: bool) -> GpuPlan:
    """A block is (TARGETS, LINKS, CHANNELS). Long lists are uneven too, so they take several links a step."""
    channels = block_for(width, 128)
    links = min(8, _WARP_BLOCK // channels) if is_long else 1
    targets = min(32 // (1 + is_long), _WARP_BLOCK // (links * channels))
    programs = ceil_div(size, targets) * ceil_div(width, channels)
    return launch(programs, platform, 1, TARGETS=targets, LINKS=links, CHANNELS=channels, STEP=alignment(width))


@cached
def for_products(platform: Platform, links: int, width: int) -> GpuPlan:
    channels = block_for(width, 64)
    block = min(256, 2048 // channels)
    return launch(ceil_div(links, block), platform, LINKS=block, CHANNELS=channels, STEP=alignment(width))
