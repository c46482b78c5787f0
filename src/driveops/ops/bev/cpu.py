import math

from torch import Tensor

from driveops.cpu import keys


def number_bev_cells(output: Tensor, cells: Tensor, sizes: list[int]) -> None:
    cells = cells.flatten(0, -2)
    if cells.shape[1] == 4:
        keys.write_keys(output, cells, (0, 3, 2, 1), sizes)
    else:
        keys.write_keys(output, cells, (2, 1, 0), sizes[1:], outside=math.prod(sizes))
