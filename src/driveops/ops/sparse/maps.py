"""The operators that find a layer's output sites and their neighbours.

A site is an active cell, and a tap is one of the K positions in a layer's window. `sizes` is a grid as
(batch, X, Y, Z). A neighbour table is (M, K) int32: the input row under each tap of each output site, or −1. No row
appears twice in one column.
"""

import math

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.operator import Operator
from driveops.core.plan import cached
from driveops.ops._shared.cells import check_grid
from driveops.ops._shared.reduction.grid import check_cells
from driveops.ops.sparse import reference
from driveops.ops.sparse.window import Window, most_reached, output_grid, read_window

_WINDOW = "int[] kernel_size, int[] stride, int[] padding, int[] dilation"
_SORT_BYTES = 32  # For each key: itself, its place, and a spare of both.
_TAP_BYTES = 1024  # The reference keeps a tensor for each tap, however few the cells.


def check_table(table: Tensor) -> None:
    checks.rank("table", table, 2, "(M, K)")
    checks.dtype("table", table, (torch.int32,))


def _check_geometry(sizes: list[int], *geometry: list[int]) -> Window:
    check_grid("grid_size", checks.one_for_each_axis("sizes", sizes, 4, minimum=0))
    window = read_window(*geometry)
    checks.fits_memory(_name_of(window), _TAP_BYTES * math.prod(window.kernel))
    return window


def _check_cells(cells: Tensor, window: Window) -> None:
    checks.rank("cells", cells, 2, "(N, 4)")
    count = cells.shape[0]
    checks.shape("cells", cells, (count, 4), "(N, 4)")
    checks.dtype("cells", cells, (torch.int32,))
    checks.fits_memory(_name_of(window), 4 * math.prod(window.kernel) * count)


@cached
def _name_of(window: Window) -> str:
    """In an error about memory."""
    return f"kernel_size {window.kernel}"


def _check_output_cells(cells: Tensor, sizes: list[int], *geometry: list[int]) -> None:
    window = _check_geometry(sizes, *geometry)
    _check_cells(cells, window)
    check_grid("the output's grid_size", (sizes[0], *output_grid(tuple(sizes[1:]), window)))
    checks.fits_memory(_name_of(window), _SORT_BYTES * most_reached(window) * cells.shape[0])


def _infer_neighbours(cells: Tensor, out_cells: Tensor, sizes: list[int], *geometry: list[int]) -> Tensor:
    window = _check_geometry(sizes, *geometry)
    _check_cells(cells, window)
    if out_cells is not cells:
        _check_cells(out_cells, window)
        checks.same_device("cells", cells, out_cells=out_cells)
    return cells.new_empty((out_cells.shape[0], math.prod(window.kernel)))


def check_any_cells(cells: Tensor, sizes: list[int]) -> None:
    check_cells(cells)
    checks.shape("cells", cells, (cells.shape[0], len(sizes)), "(N, D)")
    checks.dtype("cells", cells, (torch.int32,))
    check_grid("grid_size", sizes)


def _allocate_distinct(total: int, cells: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    return cells.new_empty((total, len(sizes))), cells.new_empty(cells.shape[0], dtype=torch.int64)


def _infer_transposed(table: Tensor, rows: int) -> Tensor:
    check_table(table)
    checks.size("rows", rows)
    checks.fits_memory("rows", 4 * rows * max(1, table.shape[1]))
    return table.new_empty((rows, table.shape[1]))


OUTPUT_CELLS = DataDependentOperator(
    f"sparse_output_cells(Tensor cells, SymInt[] sizes, {_WINDOW}) -> Tensor",
    backends=Backends(__package__, cpu="cpu_sites", gpu="gpu_maps", onnx="onnx"),
    check=_check_output_cells,
    allocate=lambda total, cells, *_: cells.new_empty((total, 4)),
    reference=reference.sparse_output_cells,
    feeds_layers=True,
)
NEIGHBOURS = Operator(
    f"sparse_neighbours(Tensor cells, Tensor out_cells, SymInt[] sizes, {_WINDOW}) -> Tensor",
    backends=Backends(__package__, cpu="cpu_maps", gpu="gpu_maps", onnx="onnx"),
    infer=_infer_neighbours,
    reference=reference.sparse_neighbours,
    differentiable=False,
    waits=True,  # To learn whether a cell is outside the grid or appears twice.
)
# Of (N, D) cells that may repeat: the (M, D) distinct ones, sorted, and as (N,) int64 which of those each row has.
DISTINCT_CELLS = DataDependentOperator(
    "sparse_distinct_cells(Tensor cells, SymInt[] sizes) -> (Tensor, Tensor)",
    backends=Backends(__package__, cpu="cpu_sites", onnx="onnx"),
    check=check_any_cells,
    allocate=_allocate_distinct,
    reference=reference.sparse_distinct_cells,
    feeds_layers=True,
)
TRANSPOSE = Operator(
    "sparse_transpose(Tensor table, SymInt rows) -> Tensor",
    backends=Backends(__package__, cpu="cpu_maps", gpu="gpu_maps", onnx="onnx"),
    infer=_infer_transposed,
    reference=reference.sparse_transpose,
    differentiable=False,
)
