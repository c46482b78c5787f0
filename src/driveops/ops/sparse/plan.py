from driveops.core.plan import Plan, cores_for, even_shares, streaming_plan
from driveops.core.platform import Platform

_PARTIAL_SUMS = 1 << 21  # Elements that the weight gradient's partial sums may have together.


def plan_sites(sites: int, taps: int, channels: int, outputs: int, platform: Platform) -> Plan:
    """A tile's sums and table take a quarter of the fast memory. Most taps meet few sites, so tiles are long."""
    tile = min(1024, max(48, platform.fast_memory // (16 * (outputs + taps))))
    return Plan("output site", even_shares(sites, _cores(sites, taps, channels, outputs, platform)), tile)


def plan_weights(sites: int, taps: int, channels: int, outputs: int, platform: Platform) -> tuple[Plan, int]:
    """The plan, and the number of chunks of sites, which depends on the shapes alone."""
    chunks = max(1, min(sites // 1024, _PARTIAL_SUMS // (taps * channels * outputs)))
    shares = even_shares(chunks * taps, _cores(sites, taps, channels, outputs, platform))
    return Plan("(site chunk, tap)", shares, tile=taps), chunks


def plan_pooling(sites: int, taps: int, channels: int, platform: Platform) -> Plan:
    return streaming_plan("site", sites, taps * (channels // 2 + 2), platform)


def _cores(sites: int, taps: int, channels: int, outputs: int, platform: Platform) -> int:
    return cores_for(sites * taps * (2 + channels * outputs // 32), platform)
