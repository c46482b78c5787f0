"""Both losses are w · q^γ · −ln(1 − q), where q is the probability of the wrong answer. They differ in the weight w."""

import torch
from torch import Tensor
from torch.nn import functional

from driveops.core.tensors import compute_dtype


def sigmoid_focal_loss(
    input: Tensor, target: Tensor, weight: Tensor | None, gamma: float, alpha: float, reduction: str
) -> tuple[Tensor, Tensor]:
    rows, classes = input.shape
    one = input.new_ones((), dtype=compute_dtype(input.dtype))
    is_class = target[:, None] == torch.arange(classes, device=input.device)
    weights = torch.where(is_class, alpha * one, (1 - alpha) * one)
    if weight is not None:
        weights = weights * torch.where(is_class, weight.detach().to(one.dtype), 1).prod(dim=1, keepdim=True)
    return _reduce(weights * _focused(input, is_class, gamma), rows * one, reduction)


def gaussian_focal_loss(
    input: Tensor, target: Tensor, alpha: float, beta: float, reduction: str
) -> tuple[Tensor, Tensor]:
    is_peak = target == 1
    weights = torch.where(is_peak, 1, (1 - target.detach()).abs() ** beta)
    return _reduce(weights * _focused(input, is_peak, alpha), is_peak.sum().to(target.dtype), reduction)


def _focused(input: Tensor, is_positive: Tensor, exponent: float) -> Tensor:
    """In logarithms, which stay accurate where a probability rounds to 0 or 1."""
    logits = input.to(compute_dtype(input.dtype))
    right = torch.where(is_positive, logits, -logits)
    log_wrong = functional.logsigmoid(-right).clamp(min=torch.finfo(logits.dtype).min)  # 0 · ∞ would be NaN.
    return (exponent * log_wrong).exp() * -functional.logsigmoid(right)


def _reduce(losses: Tensor, objects: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    divisor = objects.clamp(min=1) if reduction == "mean" else torch.ones_like(objects)
    return losses if reduction == "none" else losses.sum() / divisor, divisor
