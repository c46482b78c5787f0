"""Laying rows out with their channels apart, in one pass over the result.

(N, C) features and a (G, P) table give (G, C, P) planes. The table has the row at each place of each group, or −1 for
zeros, and no row twice. A contiguous (batch, C, X, Y, Z) grid has one group for each scan. A channels-last map seen
from above has one for each pixel, whose places are the heights.
"""

import math

from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends, choose
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.cells import outside_error
from driveops.ops.sparse import maps, plan, reference


def _infer_row_grid(cells: Tensor, sizes: list[int]) -> Tensor:
    maps.check_any_cells(cells, sizes)
    checks.fits_memory("grid_size", 4 * math.prod(sizes))
    return cells.new_empty(sizes)


def _validate_row_grid(cells: Tensor, sizes: list[int]) -> None:
    """Reading a GPU's cells would stall its stream. There, one that is outside the grid is skipped."""
    is_checked_by_kernel = choose((cells,)) == "cpu"
    if cells.is_cuda or is_checked_by_kernel or len(cells) == 0:
        return
    highest = [int(column.max()) for column in cells.unbind(1)]
    if cells.min() < 0 or any(position >= size for position, size in zip(highest, sizes, strict=True)):
        raise outside_error(cells, sizes)


def _infer(features: Tensor, table: Tensor) -> Tensor:
    checks.rank("features", features, 2, "(N, C)")
    checks.dtype("features", features, checks.FLOATS)
    maps.check_table(table)
    checks.same_device("features", features, table=table)
    checks.fits_memory("grid_size", table.numel() * features.shape[1] * features.element_size())
    return features.new_empty((table.shape[0], features.shape[1], table.shape[1]))


# An int32 tensor of shape `sizes`, with the row that has each cell or −1. Of repeated cells, the last counts.
ROW_GRID = Operator(
    "sparse_row_grid(Tensor cells, SymInt[] sizes) -> Tensor",
    backends=Backends(__package__, cpu="cpu_planes", gpu="gpu_planes", onnx="onnx"),
    infer=_infer_row_grid,
    reference=reference.sparse_row_grid,
    validate=_validate_row_grid,
    differentiable=False,
)
PLANES = Operator(
    "sparse_planes(Tensor features, Tensor table) -> Tensor",
    backends=Backends(__package__, cpu="cpu_planes", gpu="gpu_planes", onnx="onnx"),
    infer=_infer,
    reference=reference.sparse_planes,
    plan=plan.sparse_planes,
)
define_backward(PLANES, "features")


def to_contiguous_grid(features: Tensor, cells: Tensor, sizes: tuple[int, ...], channels_first: bool) -> Tensor:
    """(batch, C, X, …), or with the channels last, from (N, 1 + D) int32 cells. Of repeated cells, the last counts."""
    rows = ROW_GRID.call(cells, sizes)
    channels = features.shape[1]
    if channels_first:
        return PLANES.call(features, rows.flatten(1)).view(sizes[0], channels, *sizes[1:])
    return PLANES.call(features, rows.view(-1, 1)).view(*sizes, channels)
