"""Reading rows by an index that counts within each scan."""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks, replay, symbols
from driveops.core.backends import Backends
from driveops.core.operator import Operator
from driveops.ops._shared.links import reference
from driveops.ops._shared.links.op import SUM_LINKS


def gather_rows(features: Tensor, index: Tensor) -> Tensor:
    """As `driveops.gather_points`."""
    return replay.run_operators(_gather_rows, features, index)


def _gather_rows(features: Tensor, index: Tensor) -> Tensor:
    return sum_rows(features, None, rows_of(features, index, least_axes=1), index.shape)


def rows_of(features: Tensor, index: Tensor, least_axes: int) -> Tensor:
    """Checks the arguments, and turns the index into (E,) rows of the features of all scans together."""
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
    return NUMBER_POINTS.call(index.flatten(1) if batch else index.flatten()[None], features.shape[-2])


def sum_rows(features: Tensor, weights: Tensor | None, rows: Tensor, shape: torch.Size) -> Tensor:
    """(*shape, C) sums, each of an equal run of the (E,) `rows`."""
    return SUM_LINKS.call(*links_of_runs(features, weights, rows, shape)).view(*shape, features.shape[-1])


def links_of_runs(features: Tensor, weights: Tensor | None, rows: Tensor, shape: torch.Size) -> tuple[Any, ...]:
    """The arguments of SUM_LINKS for `sum_rows`."""
    checks.fits_memory("index", math.prod(shape) * features.shape[-1] * features.element_size())
    targets = order = starts = None
    return features.flatten(0, -2), weights, rows, targets, order, starts, math.prod(shape)


def _infer_rows(index: Tensor, points: int) -> Tensor:
    checks.rank("index", index, 2, "(B, E)")
    checks.dtype("index", index, checks.INTEGERS)
    checks.size("points", points)
    return index.new_empty(index.numel(), dtype=torch.int64)


NUMBER_POINTS = Operator(
    "number_points(Tensor index, SymInt points) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="reference"),
    infer=_infer_rows,
    reference=reference.number_points,
    validate=lambda index, points: checks.index_within("index", index, points),
    differentiable=False,
)
