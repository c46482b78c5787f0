import math

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.cells import outside_error, to_keys


def scatter_reduce(src: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    values = src.to(compute_dtype(src.dtype))
    if reduce == "max":
        winners = scatter_argmax(src, index, size)
        padded = torch.cat((values, values.new_zeros((1, *src.shape[1:]))))
        return padded.gather(0, torch.where(winners < 0, len(src), winners))
    group = with_spare_group(index, size)
    sums = values.new_zeros((size + 1, *src.shape[1:])).index_add(0, group, values)[:size]
    if reduce == "sum":
        return sums
    counts = group.new_zeros(size + 1).index_add(0, group, torch.ones_like(group))[:size]
    return sums / _along_rows(counts.clamp(min=1), sums)


def scatter_argmax(src: Tensor, index: Tensor, size: int) -> Tensor:
    values = src.detach().to(compute_dtype(src.dtype))
    shape = (size + 1, *src.shape[1:])
    group = _along_rows(with_spare_group(index, size), src)
    rows = torch.arange(len(src), device=src.device)
    best = values.new_full(shape, -math.inf).scatter_reduce(0, group, values, "amax")
    wins = (values == best.gather(0, group)) | values.isnan()
    winning_rows = _along_rows(rows, src).where(wins, len(src))
    first = rows.new_full(shape, len(src)).scatter_reduce(0, group, winning_rows, "amin")
    return torch.where(first == len(src), -1, first)[:size]


def scatter_listed(src: Tensor, index: Tensor, size: int, reduce: str, *_: Tensor) -> tuple[Tensor, Tensor]:
    winners = scatter_argmax(src, index, size) if reduce == "max" else index.new_empty(0, dtype=torch.int64)
    return scatter_reduce(src, index, size, reduce), winners


def number_cells(cells: Tensor, sizes: list[int]) -> Tensor:
    """On a GPU, a cell outside the grid is left for the scatter to skip."""
    keys = to_keys(cells, sizes)
    if not cells.is_cuda and (keys == math.prod(sizes)).any():
        raise outside_error(cells, sizes)
    return keys


def with_spare_group(index: Tensor, size: int) -> Tensor:
    """The index, with every row that is to be skipped sent to one more group, which the caller cuts off."""
    return torch.where((index >= 0) & (index < size), index.long(), size)


def _along_rows(per_row: Tensor, like: Tensor) -> Tensor:
    return per_row.view(-1, *[1] * (like.dim() - 1)).expand_as(like)
