from typing import Any

from torch import Tensor

from driveops.core import checks, replay
from driveops.core.catalogue import publish
from driveops.ops._shared.links.gathering import NUMBER_POINTS, gather_rows, links_of_runs, rows_of
from driveops.ops._shared.links.op import SUM_LINKS, link_weights


def gather_points(features: Tensor, index: Tensor) -> Tensor:
    """The rows that `index` names, with zeros for −1. With an index of neighbours, this is grouping.

    Autocast casts nothing.

    Args:
        features: (N, C) or (B, N, C).
        index: (…) or (B, …) integers along N.

    Returns:
        (…, C) or (B, …, C).
    """
    return gather_rows(features, index)


def interpolate_points(features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """``Σ weights · gather_points(features, index)`` over the last axis of `index`, in one pass.

    Args:
        index: (…, K) or (B, …, K), as from `knn`.
        weights: Of the same shape, and used as given. Where the index is −1 they are not read.

    Returns:
        (…, C) or (B, …, C).
    """
    return replay.run_operators(_interpolate, features, index, weights)


def _interpolate(features: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    links, shape = interpolation_links(features, index, weights)
    return SUM_LINKS.call(*links).view(shape)


def interpolation_links(features: Tensor, index: Tensor, weights: Tensor) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """The arguments of SUM_LINKS, and the shape of the result."""
    rows = rows_of(features, index, least_axes=2)
    checks.tensors(weights=weights)
    checks.shape("weights", weights, tuple(index.shape), "of index")
    links = links_of_runs(features, link_weights("weights", weights, features), rows, index.shape[:-1])
    return links, (*index.shape[:-1], features.shape[-1])


publish(gather_points, interpolate_points, main=SUM_LINKS, helpers=(NUMBER_POINTS,))
