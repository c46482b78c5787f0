from typing import NamedTuple

from driveops.core.plan import Plan, cached, cores_for, even_shares
from driveops.core.platform import Platform


class Sizes(NamedTuple):
    """Images of (height, width, channels). In torch's contiguous layout each channel is an image of its own."""

    images: int
    height: int
    width: int
    out_height: int
    out_width: int
    channels: int


@cached
def measure(shape: tuple[int, ...], channels_last: bool) -> Sizes:
    batch, channels, height, width = shape
    images, channels = (batch, channels) if channels_last else (batch * channels, 1)
    return Sizes(images, height, width, pooled(height), pooled(width), channels)


def pooled(size: int) -> int:
    return (size + 1) // 2


@cached
def plan_rows(shape: tuple[int, ...], channels_last: bool, platform: Platform) -> Plan:
    """A channels-last row holds every channel; otherwise each channel has its own rows."""
    batch, channels, height, width = shape
    elements = batch * channels * height * width
    rows = (batch if channels_last else batch * channels) * pooled(height) if elements else 0
    cores = platform.vector_cores if platform.rules == "ascend" else cores_for(2 * elements, platform)
    return Plan("output row", even_shares(rows, cores), tile=1)
