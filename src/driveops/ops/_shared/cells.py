"""Cells as single 64-bit keys, in plain PyTorch. Keys sort as the cells do, with the first column most significant."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core.symbols import holds

LARGEST_GRID = 2**62


def to_keys(cells: Tensor, sizes: Sequence[int]) -> Tensor:
    """(…, D) cells to (…) keys; the number of cells in the grid for one that is outside it."""
    keys = torch.zeros(cells.shape[:-1], dtype=torch.int64, device=cells.device)
    inside = torch.ones_like(keys, dtype=torch.bool)
    for column, size in zip(cells.long().unbind(-1), sizes, strict=True):
        keys = keys * size + column
        inside = inside & (column >= 0) & (column < size)
    return torch.where(inside, keys, math.prod(sizes))


def from_keys(keys: Tensor, sizes: Sequence[int]) -> Tensor:
    """(N,) keys to (N, D) int32 cells."""
    return torch.stack([keys // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)], dim=1).int()


def check_grid(name: str, sizes: Sequence[int]) -> None:
    if not all(holds(size >= 0) for size in sizes):
        raise ValueError(f"{name} must not be negative, got {tuple(sizes)}")
    if not holds(math.prod(sizes) <= LARGEST_GRID):
        raise ValueError(f"{name} must have at most 2⁶² cells over the whole batch, got {tuple(sizes)}")


def outside_error(cells: Tensor, sizes: Sequence[int]) -> ValueError:
    row = int((to_keys(cells, sizes) == math.prod(sizes)).nonzero()[0])
    return ValueError(f"cells[{row}] must lie in a grid of {tuple(sizes)}, got {tuple(cells[row].tolist())}")
