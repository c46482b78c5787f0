"""The operators take a sparse tensor, so these samples wrap them in functions of plain tensors."""

from typing import Any

import torch
from torch import Tensor

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.sparse import op, whole_grids
from driveops.ops.sparse.tensor import SparseTensor

Grid = tuple[int, int, int]


def sites(count: int, channels: int, grid: Grid = (5, 6, 7), batch: int = 2) -> Arguments:
    occupied = torch.randperm(batch * grid[0] * grid[1] * grid[2])[:count]
    cells = torch.stack(torch.unravel_index(occupied, (batch, *grid)), dim=1)
    return {"features": torch.randn(count, channels), "cells": cells.int(), "grid_size": grid, "batch_size": batch}


def layer(
    count: int,
    channels: int,
    outputs: int,
    kernel: Grid = (3, 3, 3),
    grid: Grid = (5, 6, 7),
    biased: bool = True,
    **window: Any,
) -> Arguments:
    parameters = {"weight": torch.randn(*kernel, channels, outputs), "bias": torch.randn(outputs) if biased else None}
    return sites(count, channels, grid) | parameters | window


def submanifold_conv3d(features: Tensor, cells: Tensor, grid_size: Grid, batch_size: int, **rest: Any) -> Tensor:
    return op.submanifold_conv3d(SparseTensor(features, cells, grid_size, batch_size), **rest).features


def sparse_conv3d(
    features: Tensor, cells: Tensor, grid_size: Grid, batch_size: int, **rest: Any
) -> tuple[Tensor, Tensor]:
    output = op.sparse_conv3d(SparseTensor(features, cells, grid_size, batch_size), **rest)
    return output.features, output.cells


def sparse_max_pool3d(
    features: Tensor, cells: Tensor, grid_size: Grid, batch_size: int, **rest: Any
) -> tuple[Tensor, Tensor]:
    output = op.sparse_max_pool3d(SparseTensor(features, cells, grid_size, batch_size), **rest)
    return output.features, output.cells


def sparse_inverse_conv3d(features: Tensor, cells: Tensor, grid_size: Grid, batch_size: int, **rest: Any) -> Tensor:
    pooled = op.sparse_max_pool3d(SparseTensor(features, cells, grid_size, batch_size), (2, 2, 1))
    return op.sparse_inverse_conv3d(pooled, **rest).features


def sparse_conv_transpose3d(
    features: Tensor, cells: Tensor, grid_size: Grid, batch_size: int, **rest: Any
) -> tuple[Tensor, Tensor]:
    output = op.sparse_conv_transpose3d(SparseTensor(features, cells, grid_size, batch_size), **rest)
    return output.features, output.cells


def sparse_avg_pool3d(
    features: Tensor, cells: Tensor, grid_size: Grid, batch_size: int, **rest: Any
) -> tuple[Tensor, Tensor]:
    output = op.sparse_avg_pool3d(SparseTensor(features, cells, grid_size, batch_size), **rest)
    return output.features, output.cells


def sparse_add(features: Tensor, cells: Tensor, grid_size: Grid, batch_size: int) -> tuple[Tensor, Tensor]:
    """The second operand is the first, squared and with x at 0 and 1 swapped."""
    a = SparseTensor(features, cells, grid_size, batch_size)
    swapped = a.cells
    swapped[:, 1].bitwise_xor_(1)
    output = whole_grids.sparse_add(a, SparseTensor(features.square(), swapped, grid_size, batch_size))
    return output.features, output.cells


def sparse_to_bev(features: Tensor, cells: Tensor, grid_size: Grid, batch_size: int) -> Tensor:
    return whole_grids.sparse_to_bev(SparseTensor(features, cells, grid_size, batch_size))


TINY: Arguments = {"kernel": (2, 1, 3), "grid": (2, 2, 3)}
_TRAINED = ("features", "weight", "bias")

SUBMANIFOLD_CONV3D = Samples(
    submanifold_conv3d,
    small=lambda size: layer(4 * size, 2, 3, **TINY),
    cases={
        "plain": lambda: layer(70, 19, 21),
        "dilated and uneven": lambda: layer(150, 3, 2, (1, 2, 3), biased=False, dilation=(1, 3, 2)),
        "several panels": lambda: layer(30, 70, 67, (3, 1, 1)),
    },
    differentiable=_TRAINED,
)
SPARSE_CONV3D = Samples(
    sparse_conv3d,
    small=lambda size: layer(4 * size, 2, 3, **TINY, stride=(1, 2, 1), padding=(0, 0, 1)),
    cases={
        "stride 2": lambda: layer(40, 5, 16, stride=2, padding=1),
        "in a vast grid": lambda: layer(10, 2, 3, (2, 1, 2), (2, 2, 3), stride=2) | {"grid_size": (2, 3000, 3000)},
        "lopsided": lambda: layer(40, 3, 2, (2, 1, 3), stride=(2, 3, 2), padding=(1, 0, 2), dilation=(3, 1, 2)),
    },
    differentiable=_TRAINED,
)
SPARSE_INVERSE_CONV3D = Samples(
    sparse_inverse_conv3d,
    small=lambda size: layer(4 * size, 2, 3, (2, 2, 1), TINY["grid"]),
    cases={"some sites unreached": lambda: layer(60, 5, 7, (2, 2, 1))},
    differentiable=_TRAINED,
)
SPARSE_MAX_POOL3D = Samples(
    sparse_max_pool3d,
    small=lambda size: sites(4 * size, 2, TINY["grid"]) | {"kernel_size": 2, "stride": 1},
    cases={"overlapping": lambda: sites(70, 19) | {"kernel_size": 3, "stride": 2, "padding": 1}},
    differentiable=("features",),
)
SPARSE_CONV_TRANSPOSE3D = Samples(
    sparse_conv_transpose3d,
    small=lambda size: layer(4 * size, 2, 3, (2, 1, 1), TINY["grid"], stride=(2, 1, 1)),
    cases={"stride 2": lambda: layer(10, 5, 16, (2, 2, 2), stride=2)},
    differentiable=_TRAINED,
)
SPARSE_AVG_POOL3D = Samples(
    sparse_avg_pool3d,
    small=SPARSE_MAX_POOL3D.small,
    cases={"overlapping": lambda: sites(30, 19) | {"kernel_size": (3, 2, 2), "stride": 2, "padding": 1}},
    differentiable=("features",),
)
SPARSE_ADD = Samples(
    sparse_add,
    small=lambda size: sites(4 * size, 2, TINY["grid"]),
    cases={"some cells shared": lambda: sites(50, 19, (4, 5, 3))},
    differentiable=("features",),
)
SPARSE_TO_BEV = Samples(
    sparse_to_bev,
    small=lambda size: sites(4 * size, 2, TINY["grid"]),
    cases={"low": lambda: sites(20, 19, (5, 4, 2)), "tall": lambda: sites(200, 2, (1, 1, 1100), batch=1)},
    differentiable=("features",),
)
SAMPLES = [
    SUBMANIFOLD_CONV3D,
    SPARSE_CONV3D,
    SPARSE_INVERSE_CONV3D,
    SPARSE_MAX_POOL3D,
    SPARSE_CONV_TRANSPOSE3D,
    SPARSE_AVG_POOL3D,
    SPARSE_ADD,
    SPARSE_TO_BEV,
]
