"""The operators take a sparse tensor, so these records wrap them in functions of plain tensors."""

import torch

import driveops
from tests.ops.record import Record


def sites(count, channels, grid=(5, 6, 7), batch=2):
    cells = torch.stack(
        torch.unravel_index(torch.randperm(batch * grid[0] * grid[1] * grid[2])[:count], (batch, *grid)), 1
    )
    return {"features": torch.randn(count, channels), "cells": cells.int(), "grid_size": grid, "batch_size": batch}


def layer(count, channels, outputs, kernel=(3, 3, 3), grid=(5, 6, 7), biased=True, **window):
    parameters = {"weight": torch.randn(*kernel, channels, outputs), "bias": torch.randn(outputs) if biased else None}
    return sites(count, channels, grid) | parameters | window


def submanifold_conv3d(features, cells, grid_size, batch_size, **rest):
    return driveops.submanifold_conv3d(driveops.SparseTensor(features, cells, grid_size, batch_size), **rest).features


def sparse_conv3d(features, cells, grid_size, batch_size, **rest):
    output = driveops.sparse_conv3d(driveops.SparseTensor(features, cells, grid_size, batch_size), **rest)
    return output.features, output.cells


def sparse_max_pool3d(features, cells, grid_size, batch_size, **rest):
    output = driveops.sparse_max_pool3d(driveops.SparseTensor(features, cells, grid_size, batch_size), **rest)
    return output.features, output.cells


def sparse_inverse_conv3d(features, cells, grid_size, batch_size, **rest):
    pooled = driveops.sparse_max_pool3d(driveops.SparseTensor(features, cells, grid_size, batch_size), (2, 2, 1))
    return driveops.sparse_inverse_conv3d(pooled, **rest).features


TINY = {"kernel": (2, 1, 3), "grid": (2, 2, 3)}
BAD_SITES = [
    ({"cells": torch.tensor([[0, 2, 0, 0]] * 8)}, ValueError, r"cells\[0\] must lie in a grid of \(2, 2, 2, 3\)"),
    ({"cells": torch.tensor([[0, 0, 2**32, 0]] * 8)}, ValueError, r"cells\[0\] must lie in a grid"),
    ({"cells": torch.ones(8, 4).int()}, ValueError, "cells must be distinct, .* in rows 0 and 1"),
    ({"cells": torch.ones(8, 2).int()}, ValueError, "cells must have shape"),
    ({"grid_size": (2**30,) * 3}, ValueError, "grid_size must have at most 2⁶² cells"),
]
CONVOLUTION = {"differentiable": ("features", "weight", "bias"), "autocasts": True}
LARGE_GRID = (40, 40, 9)

RECORDS = [
    Record(
        submanifold_conv3d,
        small=lambda size: layer(4 * size, 2, 3, **TINY),
        cases={
            "plain": lambda: layer(70, 19, 21),
            "dilated and uneven": lambda: layer(150, 3, 2, (1, 2, 3), biased=False, dilation=(1, 3, 2)),
            "several panels": lambda: layer(30, 70, 67, (3, 1, 1)),
        },
        large=lambda: layer(5000, 16, 24, grid=LARGE_GRID),
        typical=lambda: [layer(50, 32, 32), layer(50, 128, 128)],
        empties=[lambda: layer(0, 3, 4), lambda: layer(5, 0, 4), lambda: layer(5, 3, 0)],
        bad=[
            *BAD_SITES,
            ({"weight": torch.ones(3, 3, 3, 5, 3)}, ValueError, "weight must have shape"),
            ({"bias": torch.ones(2)}, ValueError, "bias must have shape"),
            ({"dilation": 0}, ValueError, "dilation must be from 1"),
        ],
        data_dependent=True,
        **CONVOLUTION,
    ),
    Record(
        sparse_conv3d,
        small=lambda size: layer(4 * size, 2, 3, **TINY, stride=(1, 2, 1), padding=(0, 0, 1)),
        cases={
            "stride 2": lambda: layer(40, 5, 16, stride=2, padding=1),
            "lopsided": lambda: layer(40, 3, 2, (2, 1, 3), stride=(2, 3, 2), padding=(1, 0, 2), dilation=(3, 1, 2)),
        },
        large=lambda: layer(5000, 16, 24, grid=LARGE_GRID, stride=2, padding=1),
        typical=list,
        empties=[lambda: layer(0, 3, 4, stride=2)],
        bad=[*BAD_SITES, ({"padding": 0, "dilation": 2}, ValueError, "kernel_size, padding and dilation must leave")],
        data_dependent=True,
        **CONVOLUTION,
    ),
    Record(
        sparse_inverse_conv3d,
        small=lambda size: layer(4 * size, 2, 3, (2, 2, 1), TINY["grid"]),
        cases={"some sites unreached": lambda: layer(60, 5, 7, (2, 2, 1))},
        large=lambda: layer(9000, 32, 24, (2, 2, 1), LARGE_GRID),
        typical=list,
        empties=[lambda: layer(0, 3, 4, (2, 2, 1))],
        bad=[({"weight": torch.ones(1, 2, 2, 2, 3)}, ValueError, r"weight must have the kernel size \(2, 2, 1\)")],
        data_dependent=True,
        **CONVOLUTION,
    ),
    Record(
        sparse_max_pool3d,
        small=lambda size: sites(4 * size, 2, TINY["grid"]) | {"kernel_size": 2, "stride": 1},
        cases={"overlapping": lambda: sites(70, 19) | {"kernel_size": 3, "stride": 2, "padding": 1}},
        large=lambda: sites(9000, 32, LARGE_GRID) | {"kernel_size": 2},
        typical=list,
        empties=[lambda: sites(0, 3) | {"kernel_size": 2}],
        bad=BAD_SITES,
        differentiable=("features",),
        data_dependent=True,
        exact=True,
    ),
]
