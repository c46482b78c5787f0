from driveops.core.plan import Plan, cached, cores_for, even_shares
from driveops.core.platform import Platform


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
