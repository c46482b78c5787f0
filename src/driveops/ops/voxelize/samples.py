import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.voxelize.hard import hard_voxelize, voxel_means
from driveops.ops.voxelize.op import dynamic_voxelize


def cloud(count: int, features: int = 4) -> Arguments:
    points = 4 * torch.randn(count, features)
    return {"points": points, "voxel_size": (0.3, 0.16, 0.7), "point_range": (-6, -5, -4, 6, 5.04, 3)}


def crowded(count: int, features: int = 4, max_points: int | None = 3, max_voxels: int | None = None) -> Arguments:
    return cloud(count, features) | {"voxel_size": (2, 2.5, 3), "max_points": max_points, "max_voxels": max_voxels}


DYNAMIC_VOXELIZE = Samples(
    dynamic_voxelize,
    small=lambda size: cloud(5 * size),
    cases={"four columns": lambda: cloud(1001), "three": lambda: cloud(37, 3), "five": lambda: cloud(64, 5)},
)
HARD_VOXELIZE = Samples(
    hard_voxelize,
    small=lambda size: crowded(9 * size),
    cases={
        "full voxels": lambda: crowded(500),
        "too many voxels": lambda: crowded(300, 19, max_points=5, max_voxels=7),
        "a huge grid": lambda: crowded(100, 3) | {"voxel_size": (1e-8,) * 3},
    },
)
VOXEL_MEANS = Samples(
    voxel_means,
    small=lambda size: crowded(9 * size),
    cases={"full voxels": lambda: crowded(300), "all points": lambda: crowded(99, 35, max_points=None, max_voxels=7)},
)
SAMPLES = [DYNAMIC_VOXELIZE, HARD_VOXELIZE, VOXEL_MEANS]
