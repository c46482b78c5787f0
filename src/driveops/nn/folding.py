"""Merging a batch norm into the layer before it, for inference."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from driveops.core.tensors import compute_dtype


@torch.no_grad()
def fold_batch_norm_(layer: Any, norm: Any, per_weight: Callable[[Tensor], Tensor] = lambda scale: scale) -> None:
    """Makes a layer compute ``norm(layer(x))``, with the norm's running statistics.

    Args:
        per_weight: From (Cout,) factors, what to multiply the weight by. The default is for a (…, Cout) weight.
    """
    weight = layer.weight
    dtype = compute_dtype(weight.dtype)
    gain = 1 if norm.weight is None else norm.weight
    shift = 0 if norm.bias is None else norm.bias
    scale = gain / (norm.running_var.to(dtype) + norm.eps).sqrt()
    weight.copy_(weight * per_weight(scale))
    if getattr(layer, "bias", None) is None:
        layer.bias = nn.Parameter(weight.new_zeros(len(scale)), weight.requires_grad)
    layer.bias.copy_((layer.bias.to(dtype) - norm.running_mean) * scale + shift)
