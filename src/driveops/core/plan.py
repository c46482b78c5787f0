"""Plans, and the ways of dividing work that they are built from."""

import dataclasses
import functools
import itertools
from array import array

from driveops.core.platform import Platform

MOST_LANES = 16  # Of a vector of f32, on any processor.
FLOATS_PER_LINE = 16  # Of the cache.
MICRO_KERNEL_ROWS = 6  # That a matrix product takes at a time. Its code is written out for so many.

# A core is woken only for this many simple vector operations or more: tens of microseconds. Less than that is
# quicker on the calling thread, above all when another process holds the other cores.
_LEAST_WORK_PER_CORE = 1 << 17

# Planning takes microseconds, which small calls cannot spare, and models repeat their shapes.
cached = functools.lru_cache(maxsize=256)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How one pass of an operator is divided.

    Attributes:
        unit: What is counted.
        shares: Consecutive units given to each core. Empty when there is nothing to do.
        tile: How much of its share a core works on at a time.
    """

    unit: str
    shares: tuple[int, ...]
    tile: int

    def __post_init__(self) -> None:
        # Where each share starts, and where the last one stops, as kernels read it. It is no `cached_property`, whose
        # lock a forked child could inherit held.
        self._bounds: array[int]
        bounds = (0, *self.shares) if len(self.shares) == 1 else itertools.accumulate(self.shares, initial=0)
        object.__setattr__(self, "_bounds", array("q", bounds))


SERIAL = Plan("call", shares=(1,), tile=1)  # For a pass whose steps depend on one another.


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def even_shares(units: int, cores: int, multiple: int = 1) -> tuple[int, ...]:
    """Shares that differ by at most `multiple`, larger ones first. Only the last may be no multiple of it."""
    if units == 0:
        return ()
    if cores == 1:
        return (units,)
    blocks = ceil_div(units, multiple)
    cores = min(cores, blocks)
    each, extra = divmod(blocks, cores)
    leading = [(each + (core < extra)) * multiple for core in range(cores - 1)]
    return (*leading, units - sum(leading))


def shares_of(units: int, share: int) -> tuple[int, ...]:
    """Shares of one size on as many cores as that needs; the last takes the rest."""
    if units == 0:
        return ()
    whole, rest = divmod(units, share)
    return (share,) * whole + ((rest,) if rest else ())


def cores_for(work: int, platform: Platform) -> int:
    """How many cores are worth waking for `work`, counted in elements read or written."""
    if work < 2 * _LEAST_WORK_PER_CORE:
        return 1
    return min(platform.vector_cores, work // _LEAST_WORK_PER_CORE)


@cached
def streaming_plan(unit: str, units: int, work_per_unit: int, platform: Platform, multiple: int = 1) -> Plan:
    """The plan of a pass that streams through its units and has no use for tiles."""
    shares = even_shares(units, cores_for(units * work_per_unit, platform), multiple)
    return Plan(unit, shares, tile=max(shares) if shares else 1)


def no_room(platform: Platform, operator: str, needed: int) -> ValueError:
    return ValueError(
        f"platform {platform.name} has {platform.fast_memory:,} bytes of fast memory per core, "
        f"but {operator} needs {needed:,} for these shapes"
    )
