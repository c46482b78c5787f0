"""Plans for GPUs. A family's ``gpu_plan`` module has ``name(platform, *arguments)`` for each of its operators."""

import dataclasses
import functools
import math

import torch

from driveops.core.plan import Plan, even_shares
from driveops.core.platform import PROFILES, Platform

LEAST_DOT = 16  # The smallest side that `tl.dot` takes.
THREADS = 128  # Of a program with the usual four warps.


@dataclasses.dataclass(frozen=True)
class GpuPlan(Plan):
    """One launch. The shares are what each multiprocessor would get if programs took equal times.

    Attributes:
        blocks: The kernel's block sizes, by name. The tile is the first.
        stages: How deeply Triton pipelines the loads of a loop.
    """

    programs: int
    blocks: dict[str, int]
    warps: int
    stages: int

    @functools.cached_property
    def identity(self) -> tuple[int, ...]:
        """Tells apart the launches of one kernel."""
        return self.programs, self.warps, self.stages, *self.blocks.values()


@functools.lru_cache(maxsize=1024)
def launch(programs: int, platform: Platform, warps: int = 4, stages: int = 1, **blocks: int) -> GpuPlan:
    shares = even_shares(programs, platform.vector_cores)
    return GpuPlan("program", shares, next(iter(blocks.values())), programs, blocks, warps, stages)


def block_for(size: int, largest: int, smallest: int = 1) -> int:
    """The power of two that covers `size`, within bounds."""
    return min(largest, max(smallest, 1 << max(size - 1, 0).bit_length()))


def alignment(size: int) -> int:
    """The largest power of two, up to the widest vector, that divides `size`."""
    return math.gcd(size, 8)


@functools.cache
def platform_of(device: torch.device) -> Platform:
    if device.type != "cuda":  # Triton's interpreter.
        return PROFILES["h100"]
    found = torch.cuda.get_device_properties(device)
    shared_memory = getattr(found, "shared_memory_per_block_optin", 0) or 65_536  # ROCm reports none.
    return Platform(found.name, found.multi_processor_count, found.multi_processor_count, shared_memory, rules="gpu")
