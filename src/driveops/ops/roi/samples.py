from collections.abc import Callable
from typing import Any

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.roi.op import roi_aware_pool3d, roi_point_pool3d


def scene(batch: tuple[int, ...], points: int, boxes: int, channels: int, **rest: Any) -> Arguments:
    centres = torch.randn(*batch, boxes, 3) / 2
    sides = 1 + 2 * torch.rand(*batch, boxes, 3)
    yaws = torch.randn(*batch, boxes, 1)
    return {
        "points": torch.randn(*batch, points, 4),
        "features": torch.randn(*batch, points, channels),
        "boxes": torch.cat((centres, sides, yaws), dim=-1),
    } | rest


def with_strays(arguments: Arguments) -> Arguments:
    arguments["points"][::5, 2] = torch.nan
    arguments["boxes"][0, 3] = -1
    arguments["boxes"][1, 6] = torch.inf
    return arguments


def _pooling(
    function: Callable[..., Any], usual: Arguments, other: Arguments, differentiable: tuple[str, ...]
) -> Samples:
    return Samples(
        function,
        small=lambda size: scene((size,), 4 * size, size + 1, 2, **usual),
        cases={
            "batch": lambda: scene((2,), 70, 3, 5, **usual),
            "crowded": lambda: scene((), 500, 2, 19, **other),
            "strays": lambda: with_strays(scene((), 60, 4, 3, **usual)),
        },
        differentiable=differentiable,
        coordinates=("points", "boxes"),
    )


FEW_CELLS = {"grid_size": (2, 1, 2)}
CAPPED_MEAN = {"grid_size": 3, "reduce": "mean", "max_points": 4}
FEW_POINTS = {"samples": 5}
MANY_POINTS = {"samples": 40}

ROI_AWARE_POOL3D = _pooling(roi_aware_pool3d, FEW_CELLS, CAPPED_MEAN, differentiable=("features",))
ROI_POINT_POOL3D = _pooling(roi_point_pool3d, FEW_POINTS, MANY_POINTS, differentiable=("features", "points"))
SAMPLES = [ROI_AWARE_POOL3D, ROI_POINT_POOL3D]
