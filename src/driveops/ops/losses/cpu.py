"""One pass for a loss and one for its gradient, which keep nothing between them but the divisor.

The two losses share their kernels. For each block of logits, a function of the loss's own first writes down every
logit's sign, which is 1 for a positive and −1 for a negative, and its weight.
"""

from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import MOST_LANES, SERIAL
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import (
    Buffer,
    Vector,
    absolute,
    count_bits,
    exp,
    flag_bits,
    fma,
    lanes,
    load,
    log1p,
    splat,
    store,
    sum_lanes,
    where,
)
from driveops.ops.losses import plan as cpu_plan

_NO_WEIGHTS = array("f")
_FAR = 3e38  # It stands for an infinite logarithm, whose product with an exponent of 0 would be NaN.


class _Classes(NamedTuple):
    labels: Any  # (N,)
    weights: Any  # (C,), if `is_weighted`.
    is_weighted: bool
    classes: int
    alpha: float


class _Heatmap(NamedTuple):
    heat: Any
    beta: float


class _Loss(NamedTuple):
    """One call's logits, and what tells the two losses apart.

    Attributes:
        describe: ``describe(targets, first, count, signs, weights)`` fills the last two for `count` logits from
            `first`, and returns how many peaks they hold.
        block: The logits of one partial sum.
    """

    logits: Any
    size: int
    describe: Callable[..., int]
    targets: _Classes | _Heatmap
    block: int
    exponent: float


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
    classes = input.shape[1]
    weights = _NO_WEIGHTS if weight is None else weight.contiguous()
    targets = _Classes(target.contiguous(), weights, weight is not None, classes, alpha)
    return _Loss(input.contiguous(), input.numel(), _describe_classes, targets, cpu_plan.block_of_rows(classes), gamma)


def _of_heatmap(input: Tensor, target: Tensor, alpha: float, beta: float) -> _Loss:
    targets = _Heatmap(target.contiguous(), beta)
    return _Loss(input.contiguous(), input.numel(), _describe_heatmap, targets, cpu_plan.BLOCK, alpha)


def _forward(output: Tensor, divisor: Tensor, loss: _Loss, reduction: str, rows: int) -> None:
    """The mean divides by the sigmoid loss's `rows`, or by the heat map's peaks."""
    plan = cpu_plan.divide(settings.current_platform(), loss.size, loss.block)
    blocks = sum(plan.shares)
    sums = memory.empty(blocks, torch.float64)
    peaks = memory.empty(blocks, torch.int64)
    signs = weights = Scratch(loss.block + MOST_LANES, output.dtype)  # Each becomes a buffer of its own.
    keeps_each = reduction == "none"
    is_mean = reduction == "mean"
    _sum_losses(plan, loss, signs, weights, keeps_each, output, sums, peaks)
    _add_up(SERIAL, sums, peaks, blocks, rows, is_mean, keeps_each, output, divisor)


def _backward(gradient: Tensor, grad: Tensor, divisor: Tensor, loss: _Loss) -> None:
    plan = cpu_plan.divide(settings.current_platform(), loss.size, loss.block)
    signs = weights = Scratch(loss.block + MOST_LANES, compute_dtype(gradient.dtype))
    has_grad_for_each = grad.dim() > 0
    with layout.filling(gradient) as into:
        _differentiate(plan, loss, signs, weights, has_grad_for_each, grad.contiguous(), divisor, into)


@inline
def _describe_classes(targets: _Classes, first: int, count: int, signs: Buffer, weights: Buffer) -> int:
    classes = targets.classes
    fill_row(signs, -1.0, count)
    fill_row(weights, 1 - targets.alpha, count)
    first_row = first // classes
    for row in range(count // classes):
        label = targets.labels[first_row + row]
        if 0 <= label < classes:
            weight = 1.0
            if targets.is_weighted:
                weight = targets.weights[label]
                fill_row(weights + row * classes, (1 - targets.alpha) * weight, classes)
            signs[row * classes + label] = 1.0
            weights[row * classes + label] = targets.alpha * weight
    return 0


@inline
def _describe_heatmap(targets: _Heatmap, first: int, count: int, signs: Buffer, weights: Buffer) -> int:
    one = splat(signs, 1.0)
    peaks = 0
    for at in range(0, count, lanes(signs)):
        heat = load(targets.heat, first + at, count - at)
        if targets.beta == 4:
            square = (one - heat) * (one - heat)
            weight = square * square
        elif targets.beta == 0:
            weight = one
        else:  # |1 − heat| to the power of beta.
            weight = exp(log1p(where(heat > 1, heat - 2, heat * -1)) * targets.beta)
        is_peak = heat == 1
        store(signs, at, where(is_peak, one, -1.0))
        store(weights, at, where(is_peak, one, weight))
        peaks += count_bits(flag_bits(is_peak))
    return peaks


@inline
def _terms(right: Vector, exponent: float, one: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """From the logits of the right answer: its probability p, the wrong answer's q, q to the exponent, and −ln p."""
    odds = exp(absolute(right) * -1)  # Of the less likely answer.
    likelier = one / (one + odds)
    is_likelier = right > 0
    wrong = where(is_likelier, odds * likelier, likelier)
    least_entropy = log1p(odds)
    if exponent == 2:
        focus = wrong * wrong
    else:
        wrong_entropy = where(is_likelier, right + least_entropy, least_entropy)
        focus = exp(where(wrong_entropy > _FAR, _FAR, wrong_entropy) * -exponent)
    entropy = where(is_likelier, least_entropy, least_entropy - right)
    return where(is_likelier, likelier, odds * likelier), wrong, focus, entropy


@kernel
def _sum_losses(
    share: Share,
    loss: _Loss,
    signs: Buffer,
    weights: Buffer,
    keeps_each: bool,
    losses: Buffer,
    sums: Buffer,
    peaks: Buffer,
) -> None:
    """Gives each block of logits its sum and its number of peaks. With `keeps_each` it fills `losses`."""
    one = splat(signs, 1.0)
    for unit in range(share.start, share.stop):
        first = unit * loss.block
        count = min(loss.block, loss.size - first)
        peaks[unit] = loss.describe(loss.targets, first, count, signs, weights)
        total = splat(signs, 0.0)
        for at in range(0, count, lanes(signs)):
            remaining = count - at
            logits = load(loss.logits, first + at, remaining)
            _, _, focus, entropy = _terms(logits * load(signs, at, remaining), loss.exponent, one)
            each = focus * entropy * load(weights, at, remaining)
            if keeps_each:
                store(losses, first + at, each, remaining)
            total += each
        sums[unit] = sum_lanes(total)


@kernel
def _add_up(
    share: Share,
    sums: Buffer,
    peaks: Buffer,
    blocks: int,
    rows: int,
    is_mean: bool,
    keeps_each: bool,
    loss: Buffer,
    divisor: Buffer,
) -> None:
    """Adds the blocks up in order, in f64."""
    total = 0.0
    count = rows
    for block in range(blocks):
        total += sums[block]
        count += peaks[block]
    count = max(1, count) if is_mean else 1
    divisor[0] = count
    if not keeps_each:
        loss[0] = total / count


@kernel
def _differentiate(
    share: Share,
    loss: _Loss,
    signs: Buffer,
    weights: Buffer,
    has_grad_for_each: bool,
    grad: Buffer,
    divisor: Buffer,
    gradient: Buffer,
) -> None:
    """By the right answer's logit, the derivative of q^γ · −ln p is −q^γ · (γ · p · −ln p + q)."""
    one = splat(signs, 1.0)
    for unit in range(share.start, share.stop):
        first = unit * loss.block
        count = min(loss.block, loss.size - first)
        loss.describe(loss.targets, first, count, signs, weights)
        incoming = splat(signs, grad[0] / divisor[0])
        for at in range(0, count, lanes(signs)):
            remaining = count - at
            sign = load(signs, at, remaining)
            logits = load(loss.logits, first + at, remaining)
            right, wrong, focus, entropy = _terms(logits * sign, loss.exponent, one)
            if has_grad_for_each:
                incoming = load(grad, first + at, remaining)
            slope = focus * fma(right * entropy, loss.exponent, wrong) * load(weights, at, remaining)
            store(gradient, first + at, slope * incoming * (sign * -1), remaining)
