from torch import Tensor

from driveops.core.gpu_plan import THREADS, GpuPlan, alignment, block_for, launch
from driveops.core.plan import cached, ceil_div
from driveops.core.platform import Platform
from driveops.core.tensors import is_channels_last
from driveops.ops.pooling.plan import Sizes, measure


def max_pool2d(platform: Platform, x: Tensor) -> GpuPlan:
    return for_sizes(platform, measure(x.shape, is_channels_last(x)), x.itemsize)


@cached
def for_sizes(platform: Platform, s: Sizes, itemsize: int) -> GpuPlan:
    """For both passes. A thread takes one load's worth of a row: 16 bytes, if rows are aligned that well."""
    step, lines = alignment(s.width if s.channels == 1 else s.channels), s.images * s.out_height
    vector = max(2, min(step, 16 // itemsize))
    if s.channels == 1:
        places, lanes = THREADS, vector // 2
        programs = ceil_div(lines * ceil_div(s.out_width, lanes), places)
    else:
        lanes = block_for(s.channels, 64)
        places = THREADS * vector // lanes
        programs = ceil_div(lines * s.out_width, places) * ceil_div(s.channels, lanes)
    return launch(programs, platform, PLACES=places, LANES=lanes, STEP=step, PLANES=s.channels == 1)
