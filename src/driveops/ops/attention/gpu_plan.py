from typing import Any

from driveops.core.gpu_plan import THREADS, GpuPlan, alignment, block_for, launch
from driveops.core.plan import cached, ceil_div
from driveops.core.platform import Platform
from driveops.ops.attention.sizes import Sizes, measure


def deformable_attention(platform: Platform, *arguments: Any) -> GpuPlan:
    return for_heads(platform, measure(*arguments), 16 // arguments[0].itemsize)


@cached
def for_heads(platform: Platform, s: Sizes, per_thread: int) -> GpuPlan:
    """A block is (HEADS, CHANNELS), with heads numbered through all B·Q·M. Each thread has `per_thread` channels."""
    channels = block_for(s.channels, 64)
    heads = THREADS * min(per_thread, channels) // channels
    programs = ceil_div(s.batch * s.queries * s.heads, heads)
    return launch(programs, platform, HEADS=heads, CHANNELS=channels, STEP=alignment(s.channels))
