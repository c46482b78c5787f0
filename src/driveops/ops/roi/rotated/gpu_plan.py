from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import Launch, block_for, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform

BINS = 16
TILE_SIDE = 8  # Of the pixels whose gradient one program collects.


def roi_align_rotated(
    platform: Platform, features: Tensor, boxes: Tensor, images: Tensor | None, rows: int, columns: int, *_: Any
) -> Launch:
    return for_bins(boxes.shape[:-1].numel(), features.shape[1], rows * columns)


def for_bins(boxes: int, channels: int, bins: int) -> Launch:
    """A program has some bins and some channels of one box."""
    block = channel_block(channels)
    return launch(boxes * ceil_div(bins, BINS) * ceil_div(channels, block), BINS=BINS, CHANNELS=block)


def for_pixels(batch: int, channels: int, height: int, width: int) -> Launch:
    block = channel_block(channels)
    tiles = batch * ceil_div(height, TILE_SIDE) * ceil_div(width, TILE_SIDE)
    return launch(tiles * ceil_div(channels, block), SIDE=TILE_SIDE, CHANNELS=block)


def channel_block(channels: int) -> int:
    return block_for(channels, largest=64, smallest=8)
