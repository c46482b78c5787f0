"""Laying rows out on a grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.operator import Operator
from driveops.ops._shared.cells import check_grid
from driveops.ops._shared.reduction import reference
from driveops.ops._shared.reduction.op import REDUCE


def to_grid(features: Tensor, cells: Tensor, sizes: Sequence[int]) -> Tensor:
    """(N, C) features at (N, D) cells, as a (sizes[0], C, *sizes[1:]) tensor whose channels are innermost."""
    checks.fits_memory("grid_size", math.prod(sizes) * features.shape[1] * features.element_size())
    checks.fits_memory("grid_size", 8 * math.prod(sizes))
    rows = REDUCE.call(features, NUMBER_CELLS.call(cells, sizes), math.prod(sizes), "sum")
    return rows.view(*sizes, features.shape[1]).movedim(-1, 1)


def check_rows(features: Tensor, cells: Tensor) -> None:
    checks.tensors(features=features, cells=cells)
    checks.rank("features", features, 2, "(N, C)")
    checks.dtype("features", features, checks.FLOATS)
    check_cells(cells)
    checks.shape("cells", cells, (features.shape[0], cells.shape[1]), "(N, D)")
    checks.same_device("features", features, cells=cells)


def check_cells(cells: Tensor) -> None:
    if cells.dim() != 2 or cells.shape[1] == 0:
        raise ValueError(f"cells must have shape (N, D) with D at least 1, got {tuple(cells.shape)}")
    checks.dtype("cells", cells, checks.INTEGERS)


def _infer_numbers(cells: Tensor, sizes: list[int]) -> Tensor:
    check_cells(cells)
    checks.shape("cells", cells, (cells.shape[0], len(sizes)), "(N, D)")
    check_grid("grid_size", sizes)
    return cells.new_empty(cells.shape[0], dtype=torch.int64)


NUMBER_CELLS = Operator(
    "number_cells(Tensor cells, SymInt[] sizes) -> Tensor",
    backends=Backends(__package__, cpu="cpu_grid", gpu="gpu", onnx="onnx"),
    infer=_infer_numbers,
    reference=reference.number_cells,
    differentiable=False,
)
