import math

import torch

import driveops
from tests.ops.record import Record


def cloud(count, features=4):
    points = 4 * torch.randn(count, features)
    return {"points": points, "voxel_size": (0.3, 0.16, 0.7), "point_range": (-6, -5, -4, 6, 5.04, 3)}


RECORDS = [
    Record(
        driveops.dynamic_voxelize,
        small=lambda size: cloud(5 * size),
        cases={"four columns": lambda: cloud(1001), "three": lambda: cloud(37, 3), "five": lambda: cloud(64, 5)},
        large=lambda: cloud(100_003, 5),
        typical=lambda: [cloud(1001, 5)],
        empties=[lambda: cloud(0)],
        bad=[
            ({"points": torch.ones(4, 2)}, ValueError, "points must have shape"),
            *[({"voxel_size": (1, size, 1)}, ValueError, "voxel_size") for size in (0, -1, math.nan, 1e-30, 1e3)],
            ({"voxel_size": (1, 1)}, ValueError, "voxel_size must hold 3"),
            ({"voxel_size": 0.1}, TypeError, "voxel_size must be a sequence"),
            ({"point_range": (0, 0, 0, 1, -1, 1)}, ValueError, "point_range"),
            ({"point_range": (0, 0, 0, 1, math.inf, 1)}, ValueError, "point_range"),
        ],
        exact=True,
    )
]
