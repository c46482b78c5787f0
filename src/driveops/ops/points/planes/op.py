import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks, symbols
from driveops.core.backends import Backends
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.links import reference
from driveops.ops._shared.links.gathering import links_of_runs, rows_of
from driveops.ops._shared.links.op import link_weights
from driveops.ops._shared.links.planes import has_plane_kernels, sum_into_planes
from driveops.ops.points.gathering import interpolation_links


def gather_planes(features: Tensor, index: Tensor, weights: Tensor | None) -> Tensor:
    """`gather_points`, or with weights `interpolate_points`, from (B, C, N) to a contiguous (B, C, …).

    The weights get no gradient.
    """
    if has_plane_kernels(features):
        arguments, shape = read_arguments(features, index, weights)
        return GATHER.call(*arguments).view(shape)
    links, shape = as_links(features, index, weights)
    return sum_into_planes(links, shape[0], math.prod(shape[2:])).view(shape)


def as_links(features: Tensor, index: Tensor, weights: Tensor | None) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """The arguments of SUM_LINKS, and the shape of the result of `gather_planes`."""
    checks.tensors(features=features)
    checks.rank("features", features, 3, "(B, C, N)")
    rows = features.mT
    if weights is None:
        links = links_of_runs(rows, None, rows_of(rows, index, least_axes=1), index.shape)
        return links, (*features.shape[:2], *index.shape[1:])
    links, _ = interpolation_links(rows, index, weights.detach())
    return links, (*features.shape[:2], *index.shape[1:-1])


def read_arguments(
    features: Tensor, index: Tensor, weights: Tensor | None, checks_index: bool = True
) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """Those of GATHER, and the shape of the result of `gather_planes`."""
    checks.tensors(features=features, index=index)
    checks.optional_tensors(weights=weights)
    checks.rank("features", features, 3, "(B, C, N)")
    if index.dim() < (2 if weights is None else 3) or not symbols.holds(index.shape[0] == features.shape[0]):
        layout = "(B, M, …)" if weights is None else "(B, M, …, K)"
        raise ValueError(f"index must have shape {layout} with B = {features.shape[0]}, got {tuple(index.shape)}")
    places = index.shape[1:] if weights is None else index.shape[1:-1]
    shape = (index.shape[0], math.prod(places), 1 if weights is None else index.shape[-1])
    if weights is not None:
        checks.shape("weights", weights, tuple(index.shape), "of index")
        weights = link_weights("weights", weights.detach(), features).view(shape)
    return (features, index.reshape(shape), weights, checks_index), (*features.shape[:2], *places)


def _infer(features: Tensor, index: Tensor, weights: Tensor | None, checks_index: bool) -> Tensor:
    checks.rank("features", features, 3, "(B, C, N)")
    checks.dtype("features", features, checks.FLOATS)
    checks.rank("index", index, 3, "(B, M, K)")
    checks.shape("index", index, (features.shape[0], *index.shape[1:]), "(B, M, K)")
    checks.dtype("index", index, checks.INTEGERS)
    checks.same_device("features", features, index=index, weights=weights)
    if weights is not None:
        checks.shape("weights", weights, tuple(index.shape), "of index")
        checks.dtype("weights", weights, (features.dtype, torch.float32))
    shape = (*features.shape[:2], index.shape[1])
    checks.fits_memory("index", math.prod(shape) * features.element_size())
    return features.new_empty(shape)


def _validate(features: Tensor, index: Tensor, weights: Tensor | None, checks_index: bool) -> None:
    if checks_index:
        checks.index_within("index", index, features.shape[2])


def _reference(features: Tensor, index: Tensor, weights: Tensor | None, checks_index: bool) -> Tensor:
    batch, channels, points = features.shape
    rows = reference.number_points(index.flatten(1), points)
    factors = None if weights is None else weights.detach().flatten()
    sums = reference.sum_links(features.mT.flatten(0, 1), factors, rows, None, None, None, batch * index.shape[1])
    return sums.view(batch, index.shape[1], channels).mT


# From (B, C, N) features and a (B, M, K) index to (B, C, M) sums. Unless it `checks_index`, any stray one is skipped.
GATHER = Operator(
    "gather_planes(Tensor features, Tensor index, Tensor? weights, bool checks_index) -> Tensor",
    backends=Backends(__package__, cpu="cpu"),
    infer=_infer,
    reference=_reference,
    validate=_validate,
)
define_backward(GATHER, "features")
