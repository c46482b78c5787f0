"""Blocks are SITES output sites, CHANNELS input channels and OUTPUTS output channels."""

from torch import Tensor

from driveops.core.gpu_plan import LEAST_DOT, GpuPlan, block_for, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform


def sparse_conv(platform: Platform, features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> GpuPlan:
    half = features.itemsize == 2
    channels = block_for(weight.shape[1], 64 if half else 16, LEAST_DOT)
    outputs = block_for(weight.shape[2], 128 if half else 64, LEAST_DOT)
    programs = ceil_div(table.shape[0], 64) * ceil_div(weight.shape[2], outputs)
    return launch(programs, platform, 4 if half else 8, 2, SITES=64, CHANNELS=channels, OUTPUTS=outputs)


def for_weights(platform: Platform, weight: Tensor, table: Tensor) -> tuple[GpuPlan, int]:
    """The plan, and how many chunks of sites it sums separately so as to occupy the GPU."""
    channels, outputs = (block_for(size, 64, LEAST_DOT) for size in weight.shape[1:])
    blocks = weight.shape[0] * ceil_div(weight.shape[1], channels) * ceil_div(weight.shape[2], outputs)
    chunks = max(1, min(ceil_div(8 * platform.matrix_cores, max(1, blocks)), table.shape[0] // 256))
    sites = 64 if weight.itemsize == 2 else 16
    return launch(chunks * blocks, platform, 4, 2, SITES=sites, CHANNELS=channels, OUTPUTS=outputs), chunks
