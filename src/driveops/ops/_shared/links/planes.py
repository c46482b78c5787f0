"""The sums of `op.py` with the channels before the targets, as other libraries return them.

The targets are `images` runs of `area`, and the result is a contiguous (images, C, area).
"""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends, is_on_gpu
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.links import reference
from driveops.ops._shared.links.op import SUM_LINKS, check_sums


def is_being_saved() -> bool:
    """A saved program gets SUM_LINKS and a transposition, which ONNX has too."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def has_plane_kernels(tensor: Tensor) -> bool:
    """Whether those that only the CPU has will serve: they read planes too. A saved program may run on any device."""
    return tensor.is_cpu and not (is_on_gpu(tensor) or is_being_saved())


def sum_into_planes(links: tuple[Any, ...], images: int, area: int) -> Tensor:
    """`links` are the arguments of SUM_LINKS."""
    if is_being_saved():
        return _as_planes(SUM_LINKS.call(*links), images, area).contiguous()
    return SUM_INTO_PLANES.call(*links[:-1], images, area)


def _as_planes(rows: Tensor, images: int, area: int) -> Tensor:
    return rows.view(images, area, rows.shape[1]).mT


def _infer(features: Tensor, *rest: Any) -> Tensor:
    *links, images, area = rest
    checks.size("images", images)
    checks.size("area", area)
    check_sums(features, *links, images * area)  # type: ignore[call-arg]
    return features.new_empty((images, features.shape[1], area))


def _reference(*arguments: Any) -> Tensor:
    *links, images, area = arguments
    return _as_planes(reference.sum_links(*links, images * area), images, area)  # type: ignore[call-arg]


SUM_INTO_PLANES = Operator(
    "sum_links_into_planes(Tensor features, Tensor? weights, Tensor? sources, Tensor? targets, Tensor? order, "
    "Tensor? starts, SymInt images, SymInt area) -> Tensor",
    backends=Backends(__package__, cpu="cpu_planes", gpu="gpu"),
    infer=_infer,
    reference=_reference,
)
define_backward(SUM_INTO_PLANES, "features", "weights")
