"""Fake quantisation. Each step is rounded to the input's dtype, since in f16 that decides a value's level."""

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.graph_break import outside_graphs


@outside_graphs  # A fused kernel would leave the roundings out.
def fake_quantise(
    inputs: Tensor, amax: Tensor, axis: int | None, num_bits: int, is_unsigned: bool, narrow_range: bool
) -> Tensor:
    """Moves each value to the nearest of evenly spaced levels, of which the highest is `amax`. No gradient.

    `amax` holds one number, or one for each slice along `axis`. As in mx_driving, `is_unsigned` gives one more bit and
    keeps the negative levels. Without `narrow_range` there is one more of those.
    """
    checks.tensors(inputs=inputs, amax=amax)
    checks.dtype("inputs", inputs, checks.FLOATS)
    checks.dtype("amax", amax, checks.FLOATS)
    checks.same_device("inputs", inputs, amax=amax)
    bits = checks.integer("num_bits", num_bits, minimum=1 if is_unsigned else 2, maximum=64)
    highest = float(2 ** (bits - 1 + bool(is_unsigned)) - 1)
    lowest = -highest if narrow_range else -highest - 1
    wide = compute_dtype(inputs.dtype)
    narrow = inputs.dtype if highest < torch.finfo(inputs.dtype).max else wide

    limits = _broadcastable(amax.detach().to(wide), inputs, axis)
    if axis is None:
        scale = _rounded(_rounded(limits.reciprocal(), narrow) * highest, narrow)
    else:
        scale = _rounded(_rounded(torch.full_like(limits, highest), narrow) / limits, narrow)
    # Where amax is 0, the finite scale keeps 0 · ∞ out, and the infinite one then gives 0.
    finite_scale = scale.clamp(torch.finfo(wide).min, torch.finfo(wide).max)
    levels = (inputs.detach().to(wide) * finite_scale).to(narrow).round_().clamp_(lowest, highest)
    return levels.to(wide).div_(scale).to(inputs.dtype)


def _broadcastable(amax: Tensor, inputs: Tensor, axis: int | None) -> Tensor:
    """In the shape that broadcasts against `inputs`."""
    shape = [1] * inputs.dim()
    count = 1
    if axis is not None:
        axis = checks.integer("axis", axis, minimum=-inputs.dim(), maximum=inputs.dim() - 1)
        count = shape[axis] = inputs.shape[axis]
    if amax.numel() != count:
        raise ValueError(f"amax must have {count} elements, got the shape {tuple(amax.shape)}")
    return amax.reshape(shape)


def _rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    """To the precision of `dtype`, but for those that it cannot hold: 127 / 0.001 is already too much for f16."""
    narrowed = values.to(dtype)
    return values.where(narrowed.isinf(), narrowed)
