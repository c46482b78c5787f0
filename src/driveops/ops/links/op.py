"""``output[target] += weight · features[source]`` for each of E links.

`weights`, `sources` and `targets` are (E,). Without weights, each is 1. Without sources or targets, the links are dealt
out to those rows in equal runs. A link whose source or target is out of range is dropped. `order` and `starts` may
hold what LIST_LINKS made of the targets, which spares sorting them again.
"""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.plan import Plan
from driveops.core.platform import Platform
from driveops.ops.links import reference
from driveops.ops.links.plan import count_links, plan_sums


def _infer(
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
) -> Tensor:
    checks.rank("features", features, 2, "(R, C)")
    checks.dtype("features", features, checks.FLOATS)
    checks.same_device(
        "features", features, weights=weights, sources=sources, targets=targets, order=order, starts=starts
    )
    if (sources is None and targets is None) or (order is None) != (starts is None):
        raise ValueError("sources or targets must be given, and order and starts together or not at all")
    checks.size("size", size)
    if targets is not None:
        checks.fits_memory("size", 8 * size)  # Each row has a list of links, however narrow it is.
    links = count_links(sources, targets)
    for name, tensor, dtypes, length in (
        ("weights", weights, (features.dtype, torch.float32), links),
        ("sources", sources, checks.INTEGERS, links),
        ("targets", targets, checks.INTEGERS, links),
        ("order", order, (torch.int64,), links),
        ("starts", starts, (torch.int64,), size + 1),
    ):
        if tensor is not None:
            checks.dtype(name, tensor, dtypes)
            checks.shape(name, tensor, (length,), "(E,)")
    checks.fits_memory("the result", size * features.shape[1] * features.element_size())
    return features.new_empty((size, features.shape[1]))


def _plan(platform: Platform, features: Tensor, _: Any, sources: Any, targets: Any, *rest: Any) -> Plan:
    return plan_sums(count_links(sources, targets), rest[-1], features.shape[1], platform)


def _infer_lists(targets: Tensor, size: int) -> list[Tensor]:
    checks.rank("targets", targets, 1, "(E,)")
    checks.dtype("targets", targets, checks.INTEGERS)
    checks.size("size", size)
    checks.fits_memory("grid_size", 8 * size)
    return [targets.new_empty(length, dtype=torch.int64) for length in (targets.shape[0], size + 1)]


SUM_LINKS = Operator(
    "sum_links(Tensor features, Tensor? weights, Tensor? sources, Tensor? targets, Tensor? order, Tensor? starts, "
    "SymInt size) -> Tensor",
    package=__package__,
    infer=_infer,
    reference=reference.sum_links,
    plan=_plan,
)
define_backward(SUM_LINKS, "features", "weights")
LIST_LINKS = Operator(
    "list_links(Tensor targets, SymInt size) -> Tensor[]",
    package=__package__,
    infer=_infer_lists,
    reference=reference.list_links,
    differentiable=False,
)


def link_weights(name: str, weights: Tensor, features: Tensor) -> Tensor:
    """Flat, and of a dtype that SUM_LINKS takes. Under autocast the two may come in any mixture."""
    checks.dtype(name, weights, checks.FLOATS)
    checks.same_device("features", features, **{name: weights})
    if weights.dtype is features.dtype:
        return weights.flatten()
    return weights.flatten().to(torch.promote_types(features.dtype, torch.float32))
