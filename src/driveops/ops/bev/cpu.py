import math

from torch import Tensor

from driveops.cpu import keys


def number_bev_cells(output: Tensor, cells: Tensor, sizes: list[int]) -> None:
    """As the reference. Cells are (batch, x, y, z) or (x, y, z), and `sizes` is (B, Z, Y, X)."""
    cells = cells.flatten(0, -2)
    if cells.shape[1] == 4:
        keys.write_keys(output, cells, columns=(0, 3, 2, 1), sizes=sizes)
    else:
        keys.write_keys(output, cells, columns=(2, 1, 0), sizes=sizes[1:], outside=math.prod(sizes))
