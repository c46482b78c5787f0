"""How an index lies against its source. All backends read it through these."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

REDUCTIONS = ("sum", "mean", "prod", "min", "max")
EXTREMES = ("min", "max")
FORMS = ("index", "sorted index", "starts")


class Axes(NamedTuple):
    """A source as (outer, length, inner), which is reduced to (outer, size, inner)."""

    outer: int
    length: int
    inner: int
    size: int


class Contest(NamedTuple):
    """How a group's extreme is found. Each field is 0 or 1."""

    is_max: int
    must_beat_start: int  # If no member does, the winner is the place after the last. Otherwise reaching it is enough.
    nan_wins: int


def axes_of(src: Tensor, dim: int, size: int) -> Axes:
    return Axes(math.prod(src.shape[:dim]), src.shape[dim], math.prod(src.shape[dim + 1 :]), size)


def start_of_extreme(dtype: torch.dtype, is_max: bool, is_finite: bool) -> float:
    """The value that beats no other."""
    if dtype.is_floating_point and not is_finite:
        return -math.inf if is_max else math.inf
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return limits.min if is_max else limits.max


def resized(shape: tuple[int, ...], dim: int, size: int) -> tuple[int, ...]:
    return (*shape[:dim], size, *shape[dim + 1 :])


def aligned(groups: Tensor, rank: int, dim: int) -> Tensor:
    """An index or starts with `rank` axes. A vector lies along `dim`, and anything else along the first axes."""
    leading = dim if groups.dim() == 1 else 0
    return groups[(None,) * leading + (..., *(None,) * (rank - leading - groups.dim()))]


def without_repeats(groups: Tensor, dim: int) -> Tensor:
    """Undoes an `expand` along the other axes, so that an index for each row is seen to be one."""
    if groups.dim() == 1:
        return groups
    for axis in range(groups.dim()):
        if axis != dim and groups.stride(axis) == 0 and groups.shape[axis] > 1:
            groups = groups.narrow(axis, 0, 1)
    return groups


def compact(groups: Tensor, rank: int, dim: int) -> Tensor:
    return aligned(without_repeats(groups, dim), rank, dim)
