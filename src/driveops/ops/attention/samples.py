import itertools
from collections.abc import Sequence
from typing import Any

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.attention.op import deformable_attention


def attention(
    batch: int = 2,
    queries: int = 5,
    heads: int = 2,
    channels: int = 8,
    points: int = 3,
    levels: Sequence[tuple[int, int]] = ((6, 9), (3, 4)),
) -> Arguments:
    *starts, rows = itertools.accumulate((height * width for height, width in levels), initial=0)
    return {
        "value": torch.randn(batch, rows, heads, channels),
        "spatial_shapes": torch.tensor(levels, dtype=torch.int64).view(-1, 2),
        "level_starts": torch.tensor(starts, dtype=torch.int64),
        "locations": 1.4 * torch.rand(batch, queries, heads, len(levels), points, 2) - 0.2,
        "weights": torch.randn(batch, queries, heads, len(levels), points),
    }


def overlapping_levels(**sizes: Any) -> Arguments:
    return attention(**sizes) | {"level_starts": torch.tensor([7, 3]).int()}


DEFORMABLE_ATTENTION = Samples(
    deformable_attention,
    small=lambda size: attention(size, size, 2, 2, 2, levels=((2, 3), (1, 2))),
    cases={
        "heads of 19": lambda: attention(channels=19),
        "heads of 32": lambda: attention(1, 9, 3, 32),
        "heads of 147": lambda: attention(1, 2, 1, 147, 1),
        "overlapping levels": overlapping_levels,
    },
    differentiable=("value", "locations", "weights"),
    coordinates=("locations", "weights"),
)
SAMPLES = [DEFORMABLE_ATTENTION]
