"""Scatter along any axis. The axes that the index spans are flattened, which makes it a scatter of rows."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.ops._shared.reduction.op import REDUCE


class Targets(NamedTuple):
    """Where the rows of a source go."""

    rows: Tensor  # For each row of the source, that of the result.
    shape: list[int]  # The result's leading axes, which its rows are made from.


def find_targets(src: Tensor, index: Tensor, axis: int, size: int | None) -> Targets:
    """Each element keeps its place along every axis but `axis`.

    Args:
        index: Integers, which broadcast to the first axes of `src`.
        axis: One of those axes, counted from 0.
        size: The result's length along it; by default the largest index plus one.
    """
    leading = src.shape[: index.dim()]
    if any(length not in (1, wanted) for length, wanted in zip(index.shape, leading, strict=True)):
        raise ValueError(f"index must line up with the first axes of src, {tuple(src.shape)}; got {tuple(index.shape)}")
    low, high = map(int, index.aminmax()) if index.numel() else (0, -1)
    shape = list(leading)
    shape[axis] = high + 1 if size is None else size
    if low < 0 or high >= shape[axis]:
        raise ValueError(f"index must be from 0 to {shape[axis] - 1}, got {low} to {high}")
    rows = index.new_zeros((), dtype=torch.int64)
    for each, length in enumerate(shape):
        own_places = torch.arange(leading[each], device=src.device).view(-1, *[1] * (index.dim() - each - 1))
        rows = rows * length + (index if each == axis else own_places)
    return Targets(rows.expand(leading).flatten(), shape)


def reduce(src: Tensor, targets: Targets, reduction: str) -> Tensor:
    """The ``"sum"`` or ``"mean"`` of what arrives at each place, and zeros where nothing does."""
    checks.tensors(src=src)
    size = checks.integer("size", math.prod(targets.shape), minimum=0)
    rows = src.flatten(0, len(targets.shape) - 1)
    return REDUCE.call(rows, targets.rows, size, reduction).view(*targets.shape, *rows.shape[1:])


def count(src: Tensor, targets: Targets) -> Tensor:
    """How many elements arrive at each place, in a shape that broadcasts to that of `reduce`."""
    counts = targets.rows.bincount(minlength=math.prod(targets.shape))
    return counts.view(*targets.shape, *[1] * (src.dim() - len(targets.shape)))
