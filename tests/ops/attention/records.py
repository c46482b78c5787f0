import itertools

import torch

import driveops
from tests.ops.record import Record


def attention(batch=2, queries=5, heads=2, channels=8, points=3, levels=((6, 9), (3, 4))):
    *starts, rows = itertools.accumulate((height * width for height, width in levels), initial=0)
    return {
        "value": torch.randn(batch, rows, heads, channels),
        "spatial_shapes": torch.tensor(levels, dtype=torch.int64).view(-1, 2),
        "level_starts": torch.tensor(starts, dtype=torch.int64),
        "locations": 1.4 * torch.rand(batch, queries, heads, len(levels), points, 2) - 0.2,
        "weights": torch.randn(batch, queries, heads, len(levels), points),
    }


def overlapping_levels(**sizes):
    return attention(**sizes) | {"level_starts": torch.tensor([7, 3]).int()}


RECORDS = [
    Record(
        driveops.deformable_attention,
        small=lambda size: attention(size, size, 2, 2, 2, levels=((2, 3), (1, 2))),
        cases={
            "heads of 19": lambda: attention(channels=19),
            "heads of 32": lambda: attention(1, 9, 3, 32),
            "heads of 147": lambda: attention(1, 2, 1, 147, 1),
            "overlapping levels": overlapping_levels,
        },
        large=lambda: overlapping_levels(queries=701, heads=3, channels=24),
        typical=lambda: [attention(2, 16, 8, 32, 4)],
        empties=[
            *[lambda size=size: attention(**{size: 0}) for size in ("batch", "queries", "heads", "channels", "points")],
            lambda: attention(levels=()),
        ],
        bad=[
            ({"spatial_shapes": torch.tensor([[2, 3], [2, 2]])}, ValueError, r"spatial_shapes\[1\] .* the 8 rows"),
            ({"level_starts": torch.tensor([0, -1])}, ValueError, "level_starts"),
            ({"weights": torch.ones(2, 2, 2, 2, 3)}, ValueError, "weights must have shape"),
            ({"locations": torch.ones(2, 2, 3, 2, 2, 2)}, ValueError, "locations must have shape"),
        ],
        differentiable=("value", "locations", "weights"),
        coordinates=("locations", "weights"),
    )
]
