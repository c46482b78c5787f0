import math

import torch

from driveops.ops.voxelize import samples
from driveops.ops.voxelize.samples import cloud, crowded
from tests.ops.record import Record

RECORDS = [
    Record.of(
        samples.DYNAMIC_VOXELIZE,
        sized=samples.cloud,
        budget=(1, 0),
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
    ),
    Record.of(
        samples.HARD_VOXELIZE,
        large=lambda: cloud(60_000, 5) | {"max_points": 4},
        sized=crowded,
        budget=(6, 1),
        typical=lambda: [crowded(100, 5), crowded(9, 5) | {"voxel_size": (1e-3,) * 3}],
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
    ),
    Record.of(
        samples.VOXEL_MEANS,
        large=lambda: cloud(60_000, 5),
        sized=crowded,
        budget=(6, 1),
        typical=lambda: [crowded(100, 5)],
        empties=[lambda: crowded(0), lambda: crowded(9, max_voxels=0)],
        bad=[({"max_points": 0}, ValueError, "max_points must be from 1")],
        data_dependent=True,
        planned=False,
    ),
]
