import math

import torch
from torch import Tensor

from driveops.core import checks, symbols
from driveops.core.operator import Operator
from driveops.ops.links.op import SUM_LINKS, link_weights
from driveops.ops.points import reference


def gather_points(features: Tensor, index: Tensor) -> Tensor:
    """The rows that `index` names, with zeros for −1. With an index of neighbours, this is grouping.

    Autocast casts nothing.

    Args:
        features: (N, C) or (B, N, C).
        index: (…) or (B, …) integers along N.

    Returns:
        (…, C) or (B, …, C).
    """
    rows = _rows(features, index, least_axes=1)
    return _sum_rows(features, None, rows, index.shape)


def interpolate_points(features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """``Σ weights · gather_points(features, index)`` over the last axis of `index`, in one pass.

    Args:
        index: (…, K) or (B, …, K), as from `knn`.
        weights: Of the same shape, and used as given. Where the index is −1 they are not read.

    Returns:
        (…, C) or (B, …, C).
    """
    rows = _rows(features, index, least_axes=2)
    checks.tensors(weights=weights)
    checks.shape("weights", weights, tuple(index.shape), "of index")
    return _sum_rows(features, link_weights("weights", weights, features), rows, index.shape[:-1])


def _rows(features: Tensor, index: Tensor, least_axes: int) -> Tensor:
    checks.tensors(features=features, index=index)
    if features.dim() not in (2, 3):
        raise ValueError(f"features must have shape (N, C) or (B, N, C), got {tuple(features.shape)}")
    checks.dtype("features", features, checks.FLOATS)
    checks.same_device("features", features, index=index)
    batch = features.shape[:-2]
    if index.dim() < len(batch) + least_axes or not symbols.shapes_agree(index.shape[: len(batch)], batch):
        raise ValueError(
            f"index must begin with the batch axes of features, {tuple(batch)}, and have at least {least_axes} more; "
            f"got {tuple(index.shape)}"
        )
    return _NUMBER.call(index.flatten(1) if batch else index.flatten()[None], features.shape[-2])


def _sum_rows(features: Tensor, weights: Tensor | None, rows: Tensor, shape: torch.Size) -> Tensor:
    checks.fits_memory("index", math.prod(shape) * features.shape[-1] * features.element_size())
    sums = SUM_LINKS.call(features.flatten(0, -2), weights, rows, None, None, None, math.prod(shape))
    return sums.view(*shape, features.shape[-1])


def _infer_rows(index: Tensor, points: int) -> Tensor:
    checks.rank("index", index, 2, "(B, E)")
    checks.dtype("index", index, checks.INTEGERS)
    checks.size("points", points)
    return index.new_empty(index.numel(), dtype=torch.int64)


_NUMBER = Operator(
    "number_points(Tensor index, SymInt points) -> Tensor",
    package=__package__,
    infer=_infer_rows,
    reference=reference.number_points,
    validate=lambda index, points: checks.index_within("index", index, points),
    differentiable=False,
)
