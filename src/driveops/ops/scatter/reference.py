import math

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops.cells import LARGEST_GRID, outside_error, to_keys


def scatter_reduce(src: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    values = src.to(compute_dtype(src.dtype))
    if reduce == "max":
        winners = scatter_argmax(src, index, size)
        padded = torch.cat((values, values.new_zeros((1, *src.shape[1:]))))
        return padded.gather(0, torch.where(winners < 0, len(src), winners))
    group = _with_spare_group(index, size)
    sums = values.new_zeros((size + 1, *src.shape[1:])).index_add(0, group, values)[:size]
    if reduce == "sum":
        return sums
    counts = group.new_zeros(size + 1).index_add(0, group, torch.ones_like(group))[:size]
    return sums / _along_rows(counts.clamp(min=1), sums)


def scatter_argmax(src: Tensor, index: Tensor, size: int) -> Tensor:
    values, shape = src.detach().to(compute_dtype(src.dtype)), (size + 1, *src.shape[1:])
    group, rows = _along_rows(_with_spare_group(index, size), src), torch.arange(len(src), device=src.device)
    best = values.new_full(shape, -math.inf).scatter_reduce(0, group, values, "amax")
    wins = (values == best.gather(0, group)) | values.isnan()
    first = rows.new_full(shape, len(src)).scatter_reduce(
        0, group, _along_rows(rows, src).where(wins, len(src)), "amin"
    )
    return torch.where(first == len(src), -1, first)[:size]


def group_cells(cells: Tensor) -> tuple[Tensor, Tensor]:
    rows = (cells >= 0).all(dim=1).nonzero()[:, 0]
    kept, voxel = cells[rows], torch.full((len(cells),), -1, device=cells.device)
    if len(rows) == 0:
        return kept, voxel
    sizes = [largest + 1 for largest in kept.amax(dim=0).tolist()]
    if math.prod(sizes) <= LARGEST_GRID:  # Sorting rows is many times slower than sorting keys.
        distinct, inverse = to_keys(kept, sizes).unique(return_inverse=True)
    else:
        distinct, inverse = kept.unique(dim=0, return_inverse=True)
    voxel[rows] = inverse
    return kept.new_empty((len(distinct), cells.shape[1])).index_put_((inverse,), kept), voxel


def number_cells(cells: Tensor, sizes: list[int]) -> Tensor:
    """On a GPU, a cell outside the grid is left for the scatter to skip."""
    keys = to_keys(cells, sizes)
    if not cells.is_cuda and (keys == math.prod(sizes)).any():
        raise outside_error(cells, sizes)
    return keys


def _with_spare_group(index: Tensor, size: int) -> Tensor:
    return torch.where((index >= 0) & (index < size), index.long(), size)


def _along_rows(per_row: Tensor, like: Tensor) -> Tensor:
    return per_row.view(-1, *[1] * (like.dim() - 1)).expand_as(like)
