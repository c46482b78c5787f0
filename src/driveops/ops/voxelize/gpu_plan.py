import math

import torch

from driveops.core.gpu_plan import Launch, block_for, launch
from driveops.core.plan import ceil_div

_SLOT_BLOCK = 1024  # Elements.


def key_dtype(counts: tuple[int, ...]) -> torch.dtype | None:
    """The narrowest that numbers a grid's cells and one more, for what is outside. None if 64 bits are too few."""
    cells = math.prod(counts)
    if cells < 2**31:
        return torch.int32
    return torch.int64 if cells < 2**63 else None


def for_slots(slots: int, features: int) -> Launch:
    """A slot holds one point of a voxel, or its mean. A program takes SLOTS of them, FEATURES at a step."""
    block = block_for(features, largest=32)
    return launch(ceil_div(slots, _SLOT_BLOCK // block), SLOTS=_SLOT_BLOCK // block, FEATURES=block)
