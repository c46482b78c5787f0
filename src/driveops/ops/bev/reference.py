import torch
from torch import Tensor

from driveops.ops._shared.cells import to_keys


def number_bev_cells(cells: Tensor, sizes: list[int]) -> Tensor:
    """Each cell's place in the (B, Z, Y, X) grid; the grid's size for one that is outside it."""
    cells = cells.flatten(0, -2)
    batch = cells[:, :1] if cells.shape[1] == 4 else torch.zeros_like(cells[:, :1])
    return to_keys(torch.cat((batch, cells[:, -3:].flip(1)), dim=1), sizes)
