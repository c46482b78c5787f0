"""One launch for the losses and their partial sums, a small one for the total, and one for the gradient."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from driveops.gpu import layout
from driveops.gpu.kernel import Size, kernel, load_f32, program, split
from driveops.ops.losses import gpu_plan

_FAR = tl.constexpr(3e38)  # It stands for an infinite logarithm, whose product with an exponent of 0 would be NaN.
_LOG_TERMS = tl.constexpr(7)  # They reach f32's last bit.


class _Loss(NamedTuple):
    """The kernels' leading arguments.

    Attributes:
        target: Each row's class, or each logit's heat.
        classes: None for a heat map.
        balance: alpha of the sigmoid loss, or beta of the Gaussian one.
    """

    logits: Tensor
    size: int
    target: Tensor
    weight: Tensor | None
    classes: int | None
    exponent: float
    balance: float


def sigmoid_focal_loss(outputs: tuple[Tensor, Tensor], input: Tensor, *rest: Any) -> None:
    *arguments, reduction = rest
    _forward(*outputs, _of_classes(input, *arguments), reduction, rows=len(input))


def sigmoid_focal_loss_backward(gradients: list[Tensor], grad: Tensor, divisor: Tensor, *rest: Any) -> None:
    *arguments, _reduction, _needed = rest
    for gradient in gradients:
        _backward(gradient, grad, divisor, _of_classes(*arguments))


def gaussian_focal_loss(outputs: tuple[Tensor, Tensor], *rest: Any) -> None:
    *arguments, reduction = rest
    _forward(*outputs, _of_heatmap(*arguments), reduction, rows=0)


def gaussian_focal_loss_backward(gradients: list[Tensor], grad: Tensor, divisor: Tensor, *rest: Any) -> None:
    *arguments, _reduction, _needed = rest
    for gradient in gradients:
        _backward(gradient, grad, divisor, _of_heatmap(*arguments))


def _of_classes(input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float) -> _Loss:
    weight = None if weight is None else weight.contiguous()
    return _Loss(input.contiguous(), input.numel(), target.contiguous(), weight, input.shape[1], gamma, alpha)


def _of_heatmap(input: Tensor, target: Tensor, alpha: float, beta: float) -> _Loss:
    logits = input.contiguous()
    return _Loss(logits, input.numel(), target.contiguous(), weight=None, classes=None, exponent=alpha, balance=beta)


def _forward(output: Tensor, divisor: Tensor, loss: _Loss, reduction: str, rows: int) -> None:
    """The mean divides by the sigmoid loss's `rows`, or by the heat map's peaks."""
    plan = gpu_plan.for_logits(loss.size)
    if reduction == "none":
        _find_losses(plan, *loss, output, KEEPS_EACH=True)
        divisor.fill_(1)
    else:
        parts = output.new_empty((plan.programs, 2))
        _find_losses(plan, *loss, parts, KEEPS_EACH=False)
        _add_up(gpu_plan.TOTAL, parts, plan.programs, rows, int(reduction == "mean"), output, divisor)


def _backward(gradient: Tensor, grad: Tensor, divisor: Tensor, loss: _Loss) -> None:
    plan = gpu_plan.for_logits(loss.size)
    with layout.filling(gradient) as into:
        _differentiate(plan, *loss, grad.contiguous(), divisor, into, HAS_GRAD_FOR_EACH=grad.dim() > 0)


@kernel
def _find_losses(
    logits: tl.tensor,
    size: Size,
    target: tl.tensor,
    weight: tl.tensor,
    classes: tl.tensor,
    exponent: tl.tensor,
    balance: tl.tensor,
    output: tl.tensor,
    KEEPS_EACH: tl.constexpr,
    LOGITS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes a block's losses, or else their sum and the number of its peaks in a row of (programs, 2) `output`."""
    at = program(INDEX) * LOGITS + tl.arange(0, LOGITS)
    wanted = at < size
    sign, factor = _describe(at, wanted, target, weight, classes, balance)
    _, _, focus, entropy = _terms(load_f32(logits + at, wanted) * sign, exponent)
    loss = focus * entropy * factor
    if KEEPS_EACH:
        tl.store(output + at, loss, mask=wanted)
    else:
        tl.store(output + 2 * program(INDEX), tl.sum(tl.where(wanted, loss, 0.0)))
        tl.store(output + 2 * program(INDEX) + 1, tl.sum(tl.where(sign > 0, 1.0, 0.0)))


@kernel
def _add_up(
    parts: tl.tensor,
    count: Size,
    rows: Size,
    is_mean: Size,
    output: tl.tensor,
    divisor: tl.tensor,
    PARTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Totals (count, 2) `parts`. A row has one positive at most, so the mean divides by the larger of those counts."""
    sums = tl.zeros((PARTS,), tl.float32)
    positives = tl.zeros((PARTS,), tl.float32)
    for first in range(0, count, PARTS):
        part = first + tl.arange(0, PARTS).to(INDEX)
        sums += load_f32(parts + 2 * part, part < count)
        positives += load_f32(parts + 2 * part + 1, part < count)
    objects = tl.maximum(tl.maximum(tl.sum(positives), rows.to(tl.float32)), 1.0)
    objects = tl.where(is_mean != 0, objects, 1.0)
    tl.store(output, tl.sum(sums) / objects)
    tl.store(divisor, objects)


@kernel
def _differentiate(
    logits: tl.tensor,
    size: Size,
    target: tl.tensor,
    weight: tl.tensor,
    classes: tl.tensor,
    exponent: tl.tensor,
    balance: tl.tensor,
    grad: tl.tensor,
    divisor: tl.tensor,
    gradient: tl.tensor,
    HAS_GRAD_FOR_EACH: tl.constexpr,
    LOGITS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    at = program(INDEX) * LOGITS + tl.arange(0, LOGITS)
    wanted = at < size
    sign, factor = _describe(at, wanted, target, weight, classes, balance)
    right, wrong, focus, entropy = _terms(load_f32(logits + at, wanted) * sign, exponent)
    incoming = load_f32(grad + at, wanted) if HAS_GRAD_FOR_EACH else tl.load(grad) / tl.load(divisor)
    slope = focus * (right * entropy * exponent + wrong) * factor
    tl.store(gradient + at, slope * incoming * -sign, mask=wanted)


@triton.jit
def _describe(
    at: tl.tensor, wanted: tl.tensor, target: tl.tensor, weight: tl.tensor, classes: tl.tensor, balance: tl.tensor
) -> tl.tuple:
    """Some logits' signs, which are 1 for a positive and −1 for a negative, and their weights."""
    if classes is None:
        heat = load_f32(target + at, wanted)
        is_positive = heat == 1
        factor = tl.where(is_positive | (balance == 0), 1.0, tl.exp(tl.log(tl.abs(1 - heat)) * balance))
    else:
        row, column = split(at, classes)
        label = tl.load(target + row, mask=wanted, other=-1)
        is_positive = label == column
        factor = tl.where(is_positive, balance, 1 - balance)
        if weight is not None:
            factor *= tl.load(weight + label, mask=(label >= 0) & (label < classes), other=1.0).to(tl.float32)
    return tl.where(is_positive, 1.0, -1.0), factor


@triton.jit
def _terms(right: tl.tensor, exponent: tl.tensor) -> tl.tuple:
    """From the logits of the right answer: its probability p, the wrong answer's q, q to the exponent, and −ln p."""
    odds = tl.exp(-tl.abs(right))  # Of the less likely answer.
    likelier = 1 / (1 + odds)
    least_entropy = _log1p(odds)
    is_likelier = right > 0
    wrong_entropy = tl.where(is_likelier, tl.minimum(right, _FAR) + least_entropy, least_entropy)
    return (
        tl.where(is_likelier, likelier, odds * likelier),
        tl.where(is_likelier, odds * likelier, likelier),
        tl.exp(wrong_entropy * -exponent),
        tl.where(is_likelier, least_entropy, least_entropy - right),
    )


@triton.jit
def _log1p(x: tl.tensor) -> tl.tensor:
    """For x from 0 to 1, as 2 artanh(x / (2 + x)). The logarithm of the sum would lose a small x."""
    ratio = x / (2 + x)
    series = tl.zeros_like(x)
    for term in tl.static_range(_LOG_TERMS - 1, -1, -1):
        series = series * (ratio * ratio) + 2 / (2 * term + 1)
    return series * ratio
