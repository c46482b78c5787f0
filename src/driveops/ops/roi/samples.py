from collections.abc import Callable
from typing import Any

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.roi.op import roi_aware_pool3d, roi_point_pool3d
from driveops.ops.roi.rotated.op import roi_align_rotated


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


def maps(
    shape: tuple[int, int, int, int], boxes: int, output_size: Any, listed: bool = False, **rest: Any
) -> Arguments:
    """So many boxes for each image, some of which overhang it. If `listed`, so many in all, with their `images`."""
    batch, _, height, width = shape
    leading = (boxes,) if listed else (batch, boxes)
    centres = torch.rand(*leading, 2) * torch.tensor([width, height])
    made = torch.cat((centres, 1 + 5 * torch.rand(*leading, 2), 4 * torch.randn(*leading, 1)), dim=-1)
    arguments = {"features": torch.randn(shape), "boxes": made, "output_size": output_size} | rest
    return arguments | ({"images": torch.randint(-1, batch + 1, leading)} if listed else {})


def with_solid_boxes(arguments: Arguments) -> Arguments:
    """They have seven columns, and the first two are void."""
    boxes = arguments["boxes"][..., [0, 1, 0, 2, 3, 0, 4]]
    boxes[..., 0, 3] = -1
    boxes[..., 1, 6] = torch.inf
    return arguments | {"boxes": boxes}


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
ROI_ALIGN_ROTATED = Samples(
    roi_align_rotated,
    small=lambda size: maps((size, 2, size + 2, 4), 2, (1, 2), scale=0.9, samples=1),
    cases={
        "batch": lambda: maps((2, 19, 5, 7), 1, (3, 2)),
        "listed": lambda: maps((2, 3, 3, 70), 4, (2, 3), listed=True, samples=None, extend_edges=True),
        "strays": lambda: with_solid_boxes(maps((1, 8, 9, 6), 3, (1, 17), scale=0.5, samples=1)),
    },
    differentiable=("features",),
    coordinates=("boxes",),
)
SAMPLES = [ROI_ALIGN_ROTATED, ROI_AWARE_POOL3D, ROI_POINT_POOL3D]
