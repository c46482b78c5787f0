"""Merging a batch norm into the layer before it, for inference."""

from typing import Any

import torch
from torch import nn


@torch.no_grad()
def fold_batch_norm_(layer: Any, norm: Any) -> None:
    """Makes a layer whose weight is (…, Cout) compute ``norm(layer(x))``, with the norm's running statistics."""
    gain = norm.weight if norm.affine else 1
    shift = norm.bias if norm.affine else 0
    bias = 0 if layer.bias is None else layer.bias
    scale = gain / (norm.running_var + norm.eps).sqrt()
    layer.weight.mul_(scale)
    layer.bias = nn.Parameter((bias - norm.running_mean) * scale + shift)
