from torch import Tensor

from driveops.core.plan import Plan, cached, ceil_div, cores_for, even_shares, streaming_plan
from driveops.core.platform import Platform

PLACES_PER_RUN = 1024  # Of each plane. Their rows stay in the cache while one plane after another is written.

_SHORTEST_TILE = 48  # Sites.
_LONGEST_TILE = 1024
_LEAST_SITES_PER_CHUNK = 1024
_PARTIAL_SUMS = 1 << 21  # Elements that the weight gradient's partial sums may have together.


def sparse_conv(
    platform: Platform, features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor, *_: object
) -> Plan:
    return _convolution(platform, table.shape[0], *weight.shape)


@cached
def _convolution(platform: Platform, sites: int, taps: int, channels: int, outputs: int) -> Plan:
    """A tile's sums and table take a quarter of the fast memory. Most taps meet few sites, so tiles are long."""
    bytes_per_site = 4 * (outputs + taps)
    tile = min(_LONGEST_TILE, max(_SHORTEST_TILE, platform.fast_memory // 4 // bytes_per_site))
    cores = _cores(platform, sites, taps, channels, outputs)
    return Plan("output site", even_shares(sites, cores), tile)


def weight_gradient(platform: Platform, weight: Tensor, table: Tensor) -> tuple[Plan, int]:
    """The plan, and how many chunks of sites are summed separately, which depends on the shapes alone."""
    sites = table.shape[0]
    taps, channels, outputs = weight.shape
    chunks = max(1, min(sites // _LEAST_SITES_PER_CHUNK, _PARTIAL_SUMS // (taps * channels * outputs)))
    cores = _cores(platform, sites, taps, channels, outputs)
    return Plan("(site chunk, tap)", even_shares(chunks * taps, cores), tile=taps), chunks


def sparse_max_pool(platform: Platform, features: Tensor, table: Tensor) -> Plan:
    """Divides the rows of `table`, which for the gradient is the transposed one."""
    sites, taps = table.shape
    work_per_site = taps * (features.shape[1] // 2 + 2)
    return streaming_plan("site", sites, work_per_site, platform)


def sparse_planes(platform: Platform, features: Tensor, table: Tensor) -> Plan:
    groups, places = table.shape
    work_per_run = min(places, PLACES_PER_RUN) * (features.shape[1] + 1)
    return streaming_plan("run of places", groups * ceil_div(places, PLACES_PER_RUN), work_per_run, platform)


def _cores(platform: Platform, sites: int, taps: int, channels: int, outputs: int) -> int:
    work_per_tap = 2 + channels * outputs // 32
    return cores_for(sites * taps * work_per_tap, platform)
