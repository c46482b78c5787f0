import torch

import driveops
from tests.ops.record import Record


def scene(batch, points, boxes, channels, **rest):
    rois = torch.cat(
        (torch.randn(*batch, boxes, 3) / 2, 1 + 2 * torch.rand(*batch, boxes, 3), torch.randn(*batch, boxes, 1)), -1
    )
    return {
        "points": torch.randn(*batch, points, 4),
        "features": torch.randn(*batch, points, channels),
        "boxes": rois,
    } | rest


def with_strays(arguments):
    arguments["points"][::5, 2], arguments["boxes"][0, 3], arguments["boxes"][1, 6] = torch.nan, -1, torch.inf
    return arguments


def record(function, usual, other, bad, **rest):
    return Record(
        function,
        small=lambda size: scene((size,), 4 * size, size + 1, 2, **usual),
        cases={
            "batch": lambda: scene((2,), 70, 3, 5, **usual),
            "crowded": lambda: scene((), 500, 2, 19, **other),
            "strays": lambda: with_strays(scene((), 60, 4, 3, **usual)),
        },
        large=lambda: scene((2,), 5000, 40, 8, **other),
        typical=lambda: [],
        empties=[
            lambda sizes=sizes: scene(sizes[:1], *sizes[1:], **usual)
            for sizes in ((0, 2, 2, 2), (2, 0, 2, 2), (2, 2, 0, 2), (2, 9, 2, 0))
        ],
        bad=[({"features": torch.ones(2, 7, 2)}, ValueError, "features must have shape"), *bad],
        coordinates=("points", "boxes"),
        **rest,
    )


RECORDS = [
    record(
        driveops.roi_aware_pool3d,
        {"grid_size": (2, 1, 2)},
        {"grid_size": 3, "reduce": "mean", "max_points": 4},
        [
            ({"grid_size": 0}, ValueError, "grid_size must be from"),
            ({"grid_size": 5000}, ValueError, "grid_size asks for"),
            ({"reduce": "avg"}, ValueError, "reduce must be one of"),
        ],
        differentiable=("features",),
        data_dependent=True,
    ),
    record(
        driveops.roi_point_pool3d,
        {"samples": 5},
        {"samples": 40},
        [({"samples": 0}, ValueError, "samples must be from")],
        differentiable=("features", "points"),
        exact=True,
    ),
]
