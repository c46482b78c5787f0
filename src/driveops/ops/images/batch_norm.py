"""Batch normalisation in steps, between which a caller can average the statistics over its ranks.

Activations are (N, C, S), with S pixels. Statistics and parameters are (C,).
"""

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype


def channel_means(input: Tensor) -> Tensor:
    return _means(_widened("input", input))


def channel_variances(input: Tensor, mean: Tensor) -> Tensor:
    """About a given mean, and biased."""
    input = _widened("input", input, mean=mean)
    return _means((input - mean[:, None]).square_())


def normalize(
    input: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the same before the weight and the bias, and the standard deviations."""
    input = _widened("input", input, mean=mean, variance=variance, weight=weight, bias=bias)
    deviation = (variance + eps).sqrt()
    normalized = (input - mean[:, None]).div_(deviation[:, None])
    scaled = normalized if weight is None else normalized * weight[:, None]
    return scaled if bias is None else scaled + bias[:, None], normalized, deviation


def running_statistics(
    running: tuple[Tensor, Tensor], mean: Tensor, variance: Tensor, count: int, momentum: Tensor | float
) -> tuple[Tensor, Tensor]:
    """The next running mean and unbiased variance, after a batch of `count` values for each channel."""
    running_mean, running_variance = running
    checks.shape("running_mean", running_mean, tuple(mean.shape), "(C,)")
    checks.shape("running_var", running_variance, tuple(mean.shape), "(C,)")
    unbiased = variance * (count / (count - 1)) if count > 1 else variance
    return momentum * mean + (1 - momentum) * running_mean, momentum * unbiased + (1 - momentum) * running_variance


def parameter_gradients(grad: Tensor, normalized: Tensor) -> tuple[Tensor, Tensor]:
    """Of the weight and the bias."""
    grad = _widened("grad", grad)
    checks.shape("normalized", normalized, tuple(grad.shape), "(N, C, S)")
    return _sums(grad * normalized), _sums(grad)


def input_gradient(
    grad: Tensor, normalized: Tensor, deviation: Tensor, weight: Tensor, grad_weight: Tensor, grad_bias: Tensor
) -> Tensor:
    """The parameters' gradients are the averages over the ranks."""
    grad = _widened("grad", grad, deviation=deviation, weight=weight, grad_weight=grad_weight, grad_bias=grad_bias)
    checks.shape("normalized", normalized, tuple(grad.shape), "(N, C, S)")
    through_statistics = torch.addcmul(grad_bias[:, None], grad_weight[:, None], normalized)
    through_statistics /= grad.shape[0] * grad.shape[2]
    return (grad - through_statistics).mul_((weight / deviation)[:, None])


def _means(activations: Tensor) -> Tensor:
    return _sums(activations) / (activations.shape[0] * activations.shape[2])


def _sums(activations: Tensor) -> Tensor:
    """A lone channel is summed twice, since torch splits a single sum among its threads, and the bits follow."""
    if activations.shape[1] == 1:
        return activations.repeat(1, 2, 1).sum(dim=(0, 2))[:1]
    return activations.sum(dim=(0, 2))


def _widened(name: str, activations: Tensor, **per_channel: Tensor | None) -> Tensor:
    """Checks them all, and gives the activations in the type that they are computed in."""
    checks.rank(name, activations, 3, "(N, C, S)")
    checks.dtype(name, activations, checks.FLOATS)
    checks.same_device(name, activations, **per_channel)
    for each_name, each in per_channel.items():
        if each is not None:
            checks.shape(each_name, each, (activations.shape[1],), "(C,)")
    return activations.to(compute_dtype(activations.dtype))
