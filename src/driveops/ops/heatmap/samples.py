from typing import Any

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.heatmap.decoding import decode_heatmap
from driveops.ops.heatmap.targets import heatmap_targets

_RANGE = (-10.0, -6.0, -3.0, 11.0, 7.0, 3.0)


def objects(scans: int, count: int, columns: int = 9, **rest: Any) -> Arguments:
    """Some boxes are off the map, and some have no class."""
    boxes = 6 * torch.randn(scans, count, columns)
    boxes[..., 3:6].abs_()
    labels = torch.randint(-1, 4, (scans, count))
    settings = {"classes": 3, "grid_size": (21, 10), "point_range": _RANGE, "min_overlap": 0.1, "min_radius": 1}
    return {"boxes": boxes, "labels": labels, **settings, **rest}


def maps(scans: int, classes: int, height: int, width: int, columns: int = 10, **rest: Any) -> Arguments:
    """The heat map has ties."""
    heatmap = (8 * torch.randn(scans, classes, height, width)).round() / 8
    codes = torch.randn(scans, columns, height, width)
    return {"heatmap": heatmap, "codes": codes, "point_range": _RANGE, "count": 5, **rest}


HEATMAP_TARGETS = Samples(
    heatmap_targets,
    small=lambda size: objects(2, 2 * size + 1),
    cases={"with velocity": lambda: objects(2, 11), "wide Gaussians": lambda: objects(1, 140, 7, grid_size=(70, 33))},
)
DECODE_HEATMAP = Samples(
    decode_heatmap,
    small=lambda size: maps(2, 3, size + 2, 7),
    cases={
        "with velocity": lambda: maps(2, 3, 9, 21, count=20),
        "too few peaks": lambda: maps(1, 2, 4, 3, 8, count=30, kernel_size=5),
        "every cell a peak": lambda: maps(3, 1, 5, 16, count=7, kernel_size=1),
    },
)
SAMPLES = [HEATMAP_TARGETS, DECODE_HEATMAP]
