"""Blocks are PIXELS output pixels, CHANNELS input channels and OUTPUTS output channels.

A block of channels lies within one segment: a run of channels that share both a group and an offset group.
"""

from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import LEAST_DOT, GpuPlan, block_for, launch
from driveops.core.plan import cached, ceil_div
from driveops.core.platform import Platform
from driveops.ops.deform_conv import geometry
from driveops.ops.deform_conv.geometry import Geometry

_PIXELS = 64
_ROOMY = 128 * 1024  # Bytes of shared memory, as data-centre GPUs have.


def deform_conv2d(platform: Platform, input: Tensor, *rest: Any) -> GpuPlan:
    return for_outputs(platform, geometry.of_convolution(input, *rest), input.itemsize)


@cached
def for_outputs(platform: Platform, g: Geometry, itemsize: int) -> GpuPlan:
    half = itemsize == 2
    # Each block of outputs samples the input again, so these are as wide as the registers allow.
    outputs = _outputs(g, 256 if half and platform.fast_memory >= _ROOMY else 128)
    programs = _pixel_blocks(g) * g.groups * ceil_div(g.out_channels // g.groups, outputs)
    channels = _channels(g, 32 if half else 16)
    return launch(programs, platform, 8, 2, PIXELS=_PIXELS, CHANNELS=channels, OUTPUTS=outputs)


def deform_unfold(platform: Platform, *arguments: Any) -> GpuPlan:
    g = geometry.of_unfold(*arguments)
    programs = _pixel_blocks(g) * g.offset_groups * g.taps
    return launch(programs, platform, PIXELS=_PIXELS, CHANNELS=block_for(g.segment, 16))


@cached
def for_samples(platform: Platform, g: Geometry, itemsize: int) -> GpuPlan:
    """The pass that gives the offset and mask gradients, and spreads the input's."""
    return _with_products(platform, g, itemsize, _pixel_blocks(g) * g.offset_groups * g.taps)


@cached
def for_input_pixels(platform: Platform, g: Geometry, itemsize: int) -> GpuPlan:
    """The pass that collects the input's gradient reproducibly."""
    channel_blocks = g.channels // g.segment * ceil_div(g.segment, _channels(g, 64))
    programs = ceil_div(g.batch * g.height * g.width, _PIXELS) * channel_blocks
    return _with_products(platform, g, itemsize, programs, channels=64)


@cached
def for_weights(platform: Platform, g: Geometry, itemsize: int) -> tuple[GpuPlan, int]:
    """The plan, and how many chunks of pixels it sums separately so as to occupy the GPU."""
    pixels, channels, outputs = 32 if itemsize == 2 else 16, _channels(g, 64), _outputs(g, 128)
    blocks = g.channels // g.segment * ceil_div(g.segment, channels) * ceil_div(g.out_channels // g.groups, outputs)
    chunks = max(1, min(ceil_div(2 * platform.matrix_cores, g.taps * blocks), g.batch * g.pixels // 256))
    return launch(chunks * g.taps * blocks, platform, 8, 2, PIXELS=pixels, CHANNELS=channels, OUTPUTS=outputs), chunks


def _with_products(platform: Platform, g: Geometry, itemsize: int, programs: int, channels: int = 32) -> GpuPlan:
    outputs = _outputs(g, 64 if itemsize == 2 else 16)
    return launch(programs, platform, 8, 2, PIXELS=_PIXELS, CHANNELS=_channels(g, channels), OUTPUTS=outputs)


def _pixel_blocks(g: Geometry) -> int:
    return ceil_div(g.batch * g.pixels, _PIXELS)


def _channels(g: Geometry, largest: int) -> int:
    return block_for(g.segment, largest, LEAST_DOT)


def _outputs(g: Geometry, largest: int) -> int:
    return block_for(g.out_channels // g.groups, largest, LEAST_DOT)
