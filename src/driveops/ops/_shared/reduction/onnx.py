import math

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared.cells import to_keys
from driveops.ops._shared.onnx_rows import count_members
from driveops.ops._shared.reduction.reference import with_spare_group


def scatter_reduce(src: Tensor, index: Tensor, size: int, reduce: str) -> Tensor:
    values = src.to(compute_dtype(src.dtype))
    along_rows = (slice(None), *[None] * (src.dim() - 1))
    group = with_spare_group(index, size)
    targets = group[along_rows].expand_as(values)
    zeros = values.new_zeros((size + 1, *src.shape[1:]))
    if reduce == "sum":
        return zeros.scatter_add(0, targets, values)[:-1]
    counts = count_members(group, size)[along_rows]
    if reduce == "mean":
        return zeros.scatter_add(0, targets, values)[:-1] / counts.clamp(min=1)
    # A runtime's maximum may lose a NaN, which a sum cannot.
    nan_or_zero = zeros.scatter_add(0, targets, values.where(values.isnan(), 0))[:-1]
    maxima = (zeros - math.inf).scatter_reduce(0, targets, values, "amax")[:-1]
    return torch.where(counts > 0, maxima + nan_or_zero, 0)


def number_cells(cells: Tensor, sizes: list[int]) -> Tensor:
    """A cell outside the grid is left for the scatter to skip."""
    return to_keys(cells, sizes)
