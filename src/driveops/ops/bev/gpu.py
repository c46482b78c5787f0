from torch import Tensor

from driveops.ops._shared.gpu_cells import NO_COLUMN, write_keys
from driveops.ops.bev.reference import LIFT_SPLAT_COLUMNS


def number_bev_cells(output: Tensor, cells: Tensor, sizes: list[int]) -> None:
    """Cells are (batch, x, y, z) or (x, y, z), and `sizes` is (B, Z, Y, X)."""
    columns = (0, 3, 2, 1) if cells.shape[-1] == 4 else (NO_COLUMN, 2, 1, 0)
    write_keys(output, cells.flatten(0, -2), columns, sizes)


def number_lift_splat_cells(output: Tensor, cells: Tensor, sizes: list[int]) -> None:
    write_keys(output, cells, LIFT_SPLAT_COLUMNS, sizes)
