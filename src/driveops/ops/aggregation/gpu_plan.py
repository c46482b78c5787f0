from typing import Any

from driveops.core.gpu_plan import GpuPlan, block_for, launch
from driveops.core.plan import cached, ceil_div
from driveops.core.platform import Platform
from driveops.ops.aggregation.sizes import Sizes, measure


def deformable_aggregation(platform: Platform, *arguments: Any) -> GpuPlan:
    return for_anchors(platform, measure(*arguments))


@cached
def for_anchors(platform: Platform, s: Sizes) -> GpuPlan:
    levels, (groups, width) = block_for(s.levels, 4), _channel_block(s)
    blocks = ceil_div(s.groups, groups) * ceil_div(s.channels // s.groups, width)
    return launch(s.batch * s.anchors * blocks, platform, levels, GROUPS=groups, WIDTH=width, LEVELS=levels)


def for_views(platform: Platform, s: Sizes) -> GpuPlan:
    groups, width = _channel_block(s)
    return launch(s.batch * s.anchors * s.points * s.cameras, platform, warps=1, GROUPS=groups, WIDTH=width)


def for_rows(platform: Platform, s: Sizes) -> GpuPlan:
    rows, channels = 8, block_for(s.channels, 128)
    programs = ceil_div(s.batch * s.rows, rows) * ceil_div(s.channels, channels)
    return launch(programs, platform, ROWS=rows, CHANNELS=channels)


def _channel_block(s: Sizes) -> tuple[int, int]:
    """Groups, and channels of each. One warp takes them all, so it needs no barrier and its threads load 16 bytes."""
    width = block_for(s.channels // s.groups, 256)
    return block_for(s.groups, 256 // width), width
