from typing import NamedTuple

from torch import Tensor

from driveops.core.plan import Plan, cached, cores_for, even_shares
from driveops.core.platform import Platform
from driveops.core.tensors import is_channels_last


class Sizes(NamedTuple):
    """Images of (height, width, channels). In torch's contiguous layout each channel is an image of its own."""

    images: int
    height: int
    width: int
    out_height: int
    out_width: int
    channels: int


def measure(shape: tuple[int, ...], channels_last: bool) -> Sizes:
    batch, channels, height, width = shape
    images = batch
    if not channels_last:
        images *= channels
        channels = 1
    return Sizes(images, height, width, pooled(height), pooled(width), channels)


def pooled(size: int) -> int:
    return (size + 1) // 2


def max_pool2d(platform: Platform, x: Tensor) -> Plan:
    return for_sizes(platform, measure(x.shape, is_channels_last(x)))


@cached
def for_sizes(platform: Platform, sizes: Sizes) -> Plan:
    """For both passes. A channels-last row holds every channel; otherwise each channel has its own rows."""
    elements = sizes.images * sizes.height * sizes.width * sizes.channels
    rows = sizes.images * sizes.out_height if elements else 0
    cores = platform.vector_cores if platform.rules == "ascend" else cores_for(2 * elements, platform)
    return Plan("output row", even_shares(rows, cores), tile=1)
