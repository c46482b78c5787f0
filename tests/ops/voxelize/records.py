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


def crowded(count, features=4, max_points=3, max_voxels=None):
    return cloud(count, features) | {"voxel_size": (2, 2.5, 3), "max_points": max_points, "max_voxels": max_voxels}


RECORDS.append(
    Record(
        driveops.hard_voxelize,
        small=lambda size: crowded(9 * size),
        cases={
            "full voxels": lambda: crowded(500),
            "too many voxels": lambda: crowded(300, 19, max_points=5, max_voxels=7),
            "a huge grid": lambda: crowded(100, 3) | {"voxel_size": (1e-8,) * 3},
        },
        large=lambda: cloud(60_000, 5) | {"max_points": 4},
        typical=list,
        empties=[
            lambda: crowded(0),
            lambda: crowded(9, max_voxels=0),
            lambda: crowded(9) | {"points": torch.full((9, 4), 99.0)},
        ],
        bad=[
            ({"max_points": 0}, ValueError, "max_points must be from 1"),
            ({"max_points": 2**31 - 1}, ValueError, "max_points .* asks for"),
            ({"max_voxels": -1}, ValueError, "max_voxels must be from 0"),
            ({"points": []}, ValueError, "points must hold at least one scan"),
            ({"points": [torch.ones(1, 3), torch.ones(1, 4)]}, ValueError, r"points\[1\] must have shape"),
        ],
        data_dependent=True,
        planned=False,
        exact=True,
    )
)
