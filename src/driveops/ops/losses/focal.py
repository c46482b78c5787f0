"""The focal loss, which turns down the cross-entropy of what is already classified well."""

import torch
from torch import Tensor
from torch.nn import functional

from driveops.core import checks
from driveops.core.tensors import compute_dtype


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Of (N, C) logits and (N,) classes, of which C is the background.

    A row takes the (C,) `weight` of its class. The mean is over the rows, and not over all N·C losses.
    """
    checks.rank("input", input, 2, "(N, C)")
    checks.shape("target", target, (len(input),), "(N,)")
    checks.dtype("target", target, checks.INTEGERS)
    checks.one_of("reduction", reduction, ("none", "mean", "sum"))
    classes = input.shape[1]
    checks.index_within("target", target.clamp(min=0), classes + 1)
    logits = input.to(compute_dtype(input.dtype))
    is_class = target[:, None] == torch.arange(classes, device=input.device)
    signed = torch.where(is_class, logits, -logits)  # Its sigmoid p is the probability of the right answer.
    # (1 − p)^γ · −log p, in logarithms, which stay accurate where p rounds to 0 or 1.
    losses = (gamma * functional.logsigmoid(-signed)).exp() * -functional.logsigmoid(signed)
    losses = torch.where(is_class, alpha * losses, (1 - alpha) * losses)
    if weight is not None:
        checks.shape("weight", weight, (classes,), "(C,)")
        losses = losses * torch.where(is_class, weight.detach(), 1).prod(dim=1, keepdim=True)
    if reduction != "none":
        losses = losses.sum() / (len(input) if reduction == "mean" else 1)
    return losses.to(input.dtype)
