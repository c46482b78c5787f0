"""The focal losses, which turn down the cross-entropy of what is already classified well.

Each operator returns the loss, and what its sum was divided by.
"""

from typing import Any

from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.tensors import compute_dtype
from driveops.ops.losses import plan, reference

_REDUCTIONS = ("none", "mean", "sum")
_LARGEST_SETTING = 100.0  # Of an exponent or of alpha. Models use up to 5.


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """RetinaNet's loss: −α·(1 − p)^γ·ln p for a row's class and −(1 − α)·p^γ·ln(1 − p) for the others.

    Only `input` gets a gradient. Autocast casts nothing, and the loss of half types is f32.

    Args:
        input: (N, C) logits, of which p is the sigmoid.
        target: (N,) classes. C, or a negative number, is the background.
        alpha: From 0 to 1.
        weight: (C,). A whole row takes the weight of its class, and a row of background takes 1.
        reduction: ``"none"`` gives (N, C). ``"mean"`` divides the ``"sum"`` by N, or by 1 if there are no rows.
    """
    return with_any_alpha(input, target, gamma, checks.number("alpha", alpha, 0, 1), weight, reduction)


def with_any_alpha(
    input: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> Tensor:
    """`sigmoid_focal_loss` for mmcv, which takes an alpha that makes one of the two terms negative."""
    return SIGMOID.call(*sigmoid_arguments(input, target, gamma, alpha, weight, reduction))[0]


def sigmoid_arguments(
    input: Tensor, target: Tensor, gamma: float, alpha: float, weight: Tensor | None, reduction: str
) -> tuple[Any, ...]:
    checks.tensors(input=input, target=target)
    checks.optional_tensors(weight=weight)
    checks.one_of("reduction", reduction, _REDUCTIONS)
    gamma = checks.number("gamma", gamma, 0, _LARGEST_SETTING)
    alpha = checks.number("alpha", alpha, -_LARGEST_SETTING, _LARGEST_SETTING)
    return input, target, None if weight is None else weight.detach(), gamma, alpha, reduction


def gaussian_focal_loss(
    input: Tensor, target: Tensor, alpha: float = 2.0, beta: float = 4.0, reduction: str = "mean"
) -> Tensor:
    """CornerNet's loss: −(1 − p)^α·ln p at a peak, where t is 1, and −(1 − t)^β·p^α·ln(1 − p) elsewhere.

    Only `input` gets a gradient. Autocast casts nothing, and the loss of half types is f32.

    Args:
        input: Logits of any shape, of which p is the sigmoid. They need no clamping.
        target: t from 0 to 1, of the same shape, such as the heat map of `heatmap_targets`.
        reduction: ``"none"`` keeps the shape. ``"mean"`` divides the ``"sum"`` by the number of peaks, or by 1 if there
            are none.
    """
    checks.tensors(input=input, target=target)
    checks.dtype("target", target, checks.FLOATS)
    checks.one_of("reduction", reduction, _REDUCTIONS)
    alpha = checks.number("alpha", alpha, 0, _LARGEST_SETTING)
    beta = checks.number("beta", beta, 0, _LARGEST_SETTING)
    return _GAUSSIAN.call(input, target.detach().to(compute_dtype(input.dtype)), alpha, beta, reduction)[0]


def _allocate(input: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    checks.dtype("input", input, checks.FLOATS)
    checks.one_of("reduction", reduction, _REDUCTIONS)
    dtype = compute_dtype(input.dtype)
    return input.new_empty(input.shape if reduction == "none" else (), dtype=dtype), input.new_empty((), dtype=dtype)


def _infer_sigmoid(
    input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float, reduction: str
) -> tuple[Tensor, Tensor]:
    checks.rank("input", input, 2, "(N, C)")
    checks.shape("target", target, (input.shape[0],), "(N,)")
    checks.dtype("target", target, checks.INTEGERS)
    if weight is not None:
        checks.shape("weight", weight, (input.shape[1],), "(C,)")
        checks.dtype("weight", weight, checks.FLOATS)
    checks.same_device("input", input, target=target, weight=weight)
    checks.number("gamma", gamma, 0, _LARGEST_SETTING)
    checks.number("alpha", alpha, -_LARGEST_SETTING, _LARGEST_SETTING)
    return _allocate(input, reduction)


def _validate_classes(input: Tensor, target: Tensor, *_: object) -> None:
    """Reading a GPU's classes would stall its stream. There, one that is too large is the background."""
    if not target.is_cuda and target.numel() and (largest := int(target.max())) > input.shape[1]:
        raise ValueError(f"target must be at most C = {input.shape[1]}, which is the background; got {largest}")


def _infer_gaussian(input: Tensor, target: Tensor, alpha: float, beta: float, reduction: str) -> tuple[Tensor, Tensor]:
    outputs = _allocate(input, reduction)
    checks.shape("target", target, tuple(input.shape), "of input")
    checks.dtype("target", target, (compute_dtype(input.dtype),))
    checks.same_device("input", input, target=target)
    checks.number("alpha", alpha, 0, _LARGEST_SETTING)
    checks.number("beta", beta, 0, _LARGEST_SETTING)
    return outputs


_BACKENDS = Backends(__package__, cpu="cpu", gpu="gpu")
SIGMOID = Operator(
    "sigmoid_focal_loss(Tensor input, Tensor target, Tensor? weight, float gamma, float alpha, str reduction) "
    "-> (Tensor, Tensor)",
    backends=_BACKENDS,
    infer=_infer_sigmoid,
    reference=reference.sigmoid_focal_loss,
    plan=plan.sigmoid_focal_loss,
    validate=_validate_classes,
)
_GAUSSIAN = Operator(
    "gaussian_focal_loss(Tensor input, Tensor target, float alpha, float beta, str reduction) -> (Tensor, Tensor)",
    backends=_BACKENDS,
    infer=_infer_gaussian,
    reference=reference.gaussian_focal_loss,
    plan=plan.gaussian_focal_loss,
)
for _operator in (SIGMOID, _GAUSSIAN):
    define_backward(_operator, "input", outputs=("loss", "divisor"), grads=("loss",), saved=("divisor",))

publish(sigmoid_focal_loss, main=SIGMOID)
publish(gaussian_focal_loss, main=_GAUSSIAN)
