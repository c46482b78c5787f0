from collections.abc import Sequence

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.aggregation.op import deformable_aggregation, flatten_feature_maps


def aggregation(
    batch: int = 2,
    anchors: int = 5,
    points: int = 3,
    cameras: int = 2,
    channels: int = 8,
    groups: int = 2,
    levels: Sequence[tuple[int, int]] = ((6, 9), (3, 4)),
) -> Arguments:
    maps = flatten_feature_maps([torch.randn(batch, cameras, channels, *size) for size in levels])
    return dict(zip(("features", "spatial_shapes", "level_starts"), maps, strict=True)) | {
        "locations": 1.4 * torch.rand(batch, anchors, points, cameras, 2) - 0.2,
        "weights": torch.randn(batch, anchors, points, cameras, len(levels), groups),
    }


def overlapping_maps() -> Arguments:
    """The tables need not tile the features."""
    shapes = torch.tensor([[[6, 9], [2, 2]], [[0, 4], [5, 5]]])
    starts = torch.tensor([[3, 10], [0, 40]])
    return aggregation() | {"spatial_shapes": shapes.int(), "level_starts": starts.int()}


DEFORMABLE_AGGREGATION = Samples(
    deformable_aggregation,
    small=lambda size: aggregation(size, size, 2, channels=4, levels=((2, 3), (1, 2))),
    cases={
        "groups of 19": lambda: aggregation(channels=38),
        "groups of 32": lambda: aggregation(1, 3, channels=128, groups=4),
        "groups of 1": lambda: aggregation(cameras=3, channels=3, groups=3, levels=((1, 1),)),
        "overlapping maps": overlapping_maps,
    },
    differentiable=("features", "locations", "weights"),
    coordinates=("locations", "weights"),
)
SAMPLES = [DEFORMABLE_AGGREGATION]
