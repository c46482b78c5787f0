import torch

import driveops
from tests.ops.record import Record


def bev_pool(features, cells, grid_size, batch_size, rows=None, depth=None):
    return driveops.bev_pool(features, driveops.bev_groups(cells, grid_size, batch_size, rows=rows), depth)


def points(count, channels, grid_size=(5, 3, 2), batch_size=2):
    """About a third lie outside the grid."""
    cells = torch.stack(
        [torch.randint(-(size > 2), size + 1 - (size == 2), (count,)) for size in (batch_size, *grid_size)], 1
    )
    return {"features": torch.randn(count, channels), "cells": cells, "grid_size": grid_size, "batch_size": batch_size}


def frustum(pixels, bins, channels, **grid):
    rows, features = torch.arange(pixels).repeat(bins), torch.randn(pixels, channels)
    return points(bins * pixels, channels, **grid) | {
        "features": features,
        "rows": rows,
        "depth": torch.rand(bins * pixels),
    }


def one_sample():
    arguments = points(40, 5)
    return arguments | {"cells": arguments["cells"][:, 1:].int().view(4, 10, 3), "depth": torch.randn(4, 10)}


RECORDS = [
    Record(
        bev_pool,
        small=lambda size: frustum(size + 1, 5, 2, grid_size=(2, 2, 2)),
        cases={
            "with depth": lambda: frustum(11, 9, 37),
            "without": lambda: points(50, 80),
            "long lists": lambda: points(700, 35, (2, 2, 1)),
            "mostly empty": lambda: frustum(3, 2, 3, grid_size=(9, 8, 2)),
            "rows that do not exist": lambda: frustum(6, 9, 4) | {"rows": torch.arange(54).int() % 9 - 2},
            "one sample": one_sample,
        },
        large=lambda: frustum(1500, 21, 40, grid_size=(30, 20, 2)),
        typical=lambda: [frustum(64, 16, 80), points(1024, 64)],
        empties=[
            lambda: points(0, 3),
            lambda: frustum(2, 2, 0),
            lambda: frustum(0, 2, 3),
            lambda: points(4, 3, batch_size=0),
        ],
        bad=[
            ({"rows": None}, ValueError, "features must have a row for each of the 15 points"),
            ({"depth": torch.ones(14)}, ValueError, "depth must have a weight for each"),
            ({"cells": torch.ones(15, 2).int()}, ValueError, "cells must have shape"),
            ({"grid_size": (2, 0, 2)}, ValueError, "grid_size must be from"),
            ({"grid_size": (10**5, 10**5, 10)}, ValueError, "grid_size asks for"),
        ],
        differentiable=("features", "depth"),
        coordinates=("depth",),
        any_rank=("features", "depth", "cells"),
        planned=False,
    )
]
