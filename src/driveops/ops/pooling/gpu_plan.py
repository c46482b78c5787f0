from torch import Tensor

from driveops.core.gpu_plan import GpuPlan, block_for, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform
from driveops.core.tensors import is_channels_last
from driveops.ops.pooling.plan import measure


def max_pool2d(platform: Platform, x: Tensor) -> GpuPlan:
    """For both passes. A thread takes one 16-byte load's worth of channels, or two pixels of a plane."""
    sizes = measure(x.shape, is_channels_last(x))
    channels = block_for(sizes.channels, 64)
    pixels = 128 * (16 // x.itemsize if sizes.channels % 16 == 0 else 2) // channels
    programs = ceil_div(sizes.images * sizes.out_height * sizes.out_width, pixels) * ceil_div(sizes.channels, channels)
    return launch(programs, platform, PIXELS=pixels, CHANNELS=channels)
