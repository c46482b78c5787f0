import torch

import driveops
from tests.ops.record import Record


def aggregation(batch=2, anchors=5, points=3, cameras=2, channels=8, groups=2, levels=((6, 9), (3, 4))):
    maps = driveops.flatten_feature_maps([torch.randn(batch, cameras, channels, *size) for size in levels])
    return dict(zip(("features", "spatial_shapes", "level_starts"), maps, strict=True)) | {
        "locations": 1.4 * torch.rand(batch, anchors, points, cameras, 2) - 0.2,
        "weights": torch.randn(batch, anchors, points, cameras, len(levels), groups),
    }


def overlapping_maps():
    """The tables need not tile the features."""
    shapes, starts = [[[6, 9], [2, 2]], [[0, 4], [5, 5]]], [[3, 10], [0, 40]]
    return aggregation() | {"spatial_shapes": torch.tensor(shapes).int(), "level_starts": torch.tensor(starts).int()}


def table(*values):
    return torch.tensor(values).expand(2, 2, *[2] * (len(values) > 1))


RECORDS = [
    Record(
        driveops.deformable_aggregation,
        small=lambda size: aggregation(size, size, 2, channels=4, levels=((2, 3), (1, 2))),
        cases={
            "groups of 19": lambda: aggregation(channels=38),
            "groups of 32": lambda: aggregation(1, 3, channels=128, groups=4),
            "groups of 1": lambda: aggregation(cameras=3, channels=3, groups=3, levels=((1, 1),)),
            "overlapping maps": overlapping_maps,
        },
        large=lambda: aggregation(2, 301, 7, 3, 48, levels=((20, 31), (7, 9))),
        typical=lambda: [aggregation(2, 9, 13, 6, 256, 8)],
        empties=[
            lambda size=size: aggregation(**{size: 0}) for size in ("batch", "anchors", "points", "cameras", "channels")
        ],
        bad=[
            ({"spatial_shapes": table(3, 6)}, ValueError, r"spatial_shapes\[0, 0\] = \(3, 6\) .* within the 16 rows"),
            ({"spatial_shapes": table(2**32, 2**32)}, ValueError, "spatial_shapes"),
            ({"spatial_shapes": table(-1, -1)}, ValueError, "spatial_shapes.* must not be negative"),
            ({"level_starts": table(-1)}, ValueError, "level_starts"),
            ({"level_starts": table(15)}, ValueError, "level_starts"),
            ({"weights": torch.ones(2, 2, 2, 2, 2, 3)}, ValueError, "weights must have a number of groups"),
            ({"locations": torch.ones(2, 2, 2, 3, 2)}, ValueError, "locations must have shape"),
        ],
        differentiable=("features", "locations", "weights"),
        coordinates=("locations", "weights"),
    )
]
