"""``output[target] += weight · features[source]`` for each of E links: a sparse matrix times a dense one.

A link is one entry of that matrix. `weights`, `sources` and `targets` are (E,). Without weights, each is 1. Without
sources or targets, those rows each take an equal run of consecutive links. A link whose source or target is out of
range is dropped. `order` and `starts` may hold the links sorted by target, from LIST_LINKS, which spares sorting again.
"""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.links import plan, reference


def check_sums(
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
) -> None:
    checks.rank("features", features, 2, "(R, C)")
    checks.dtype("features", features, checks.FLOATS)
    checks.same_device(
        "features", features, weights=weights, sources=sources, targets=targets, order=order, starts=starts
    )
    if (sources is None and targets is None) or (order is None) != (starts is None):
        raise ValueError("sources or targets must be given, and order and starts together or not at all")
    checks.size("size", size)
    if targets is not None:
        checks.fits_memory("size", torch.int64.itemsize * size)  # Each row has a list of links, however narrow it is.
    links = plan.count_links(sources, targets)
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


def _infer(features: Tensor, *rest: Any) -> Tensor:
    check_sums(features, *rest)
    return features.new_empty((rest[-1], features.shape[1]))


def _infer_lists(targets: Tensor, size: int) -> list[Tensor]:
    checks.rank("targets", targets, 1, "(E,)")
    checks.dtype("targets", targets, checks.INTEGERS)
    checks.size("size", size)
    checks.fits_memory("grid_size", torch.int64.itemsize * size)
    return [targets.new_empty(length, dtype=torch.int64) for length in (targets.shape[0], size + 1)]


SUM_LINKS = Operator(
    "sum_links(Tensor features, Tensor? weights, Tensor? sources, Tensor? targets, Tensor? order, Tensor? starts, "
    "SymInt size) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
    infer=_infer,
    reference=reference.sum_links,
    plan=plan.sum_links,
)
define_backward(SUM_LINKS, "features", "weights")
LIST_LINKS = Operator(
    "list_links(Tensor targets, SymInt size) -> Tensor[]",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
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
