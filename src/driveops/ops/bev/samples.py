from typing import Any

import torch
from torch import Tensor

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.bev import op


def bev_pool(
    features: Tensor,
    cells: Tensor,
    grid_size: tuple[int, int, int],
    batch_size: int,
    rows: Tensor | None = None,
    depth: Tensor | None = None,
) -> Tensor:
    return op.bev_pool(features, op.bev_groups(cells, grid_size, batch_size, rows=rows), depth)


def points(count: int, channels: int, grid_size: tuple[int, int, int] = (5, 3, 2), batch_size: int = 2) -> Arguments:
    """About a third lie outside the grid."""
    cells = torch.stack([_coordinates(count, size) for size in (batch_size, *grid_size)], dim=1)
    return {"features": torch.randn(count, channels), "cells": cells, "grid_size": grid_size, "batch_size": batch_size}


def _coordinates(count: int, size: int) -> Tensor:
    """Up to one cell beyond the ends of an axis. A short axis has fewer strays, or few points would be left."""
    lowest = -1 if size > 2 else 0
    highest = size - 1 if size == 2 else size
    return torch.randint(lowest, highest + 1, (count,))


def frustum(pixels: int, bins: int, channels: int, **grid: Any) -> Arguments:
    rows = torch.arange(pixels).repeat(bins)
    features = torch.randn(pixels, channels)
    return points(bins * pixels, channels, **grid) | {
        "features": features,
        "rows": rows,
        "depth": torch.rand(bins * pixels),
    }


def one_sample() -> Arguments:
    arguments = points(40, 5)
    return arguments | {"cells": arguments["cells"][:, 1:].int().view(4, 10, 3), "depth": torch.randn(4, 10)}


BEV_POOL = Samples(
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
    differentiable=("features", "depth"),
    coordinates=("depth",),
)
SAMPLES = [BEV_POOL]
