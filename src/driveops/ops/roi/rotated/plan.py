from typing import Any

from torch import Tensor

from driveops.core.plan import FLOATS_PER_LINE, Plan, ceil_div, streaming_plan
from driveops.core.platform import Platform

SLAB_CHANNELS = FLOATS_PER_LINE
_WORK_PER_BIN = 16  # For each channel: four corners of about four samples.


def roi_align_rotated(
    platform: Platform, features: Tensor, boxes: Tensor, images: Tensor | None, rows: int, columns: int, *_: Any
) -> Plan:
    """A slab is a few channels of one image."""
    batch, channels, height, width = features.shape
    bins_per_image = boxes.shape[:-1].numel() * rows * columns // max(1, batch)
    work_per_slab = SLAB_CHANNELS * (height * width + _WORK_PER_BIN * bins_per_image)
    return streaming_plan("slab", batch * ceil_div(channels, SLAB_CHANNELS), work_per_slab, platform)
