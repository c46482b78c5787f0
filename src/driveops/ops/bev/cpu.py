from torch import Tensor

from driveops.cpu import keys


def number_bev_cells(output: Tensor, cells: Tensor, sizes: list[int]) -> None:
    if cells.shape[-1] == 4:
        keys.write_keys(output, cells.flatten(0, -2), (0, 3, 2, 1), sizes)
    else:
        keys.write_keys(
            output, cells.flatten(0, -2), (2, 1, 0), sizes[1:], outside=sizes[0] * sizes[1] * sizes[2] * sizes[3]
        )
