"""The steps of `MMSyncBN`. Its wrapper exchanges the statistics among the ranks."""

from torch import Tensor

from driveops.compat.shared.outputs import fill
from driveops.core import checks
from driveops.ops.images import batch_norm


def sync_bn_forward_mean(input: Tensor, mean: Tensor) -> None:
    fill(mean=(mean, batch_norm.channel_means(input)))


def sync_bn_forward_var(input: Tensor, mean: Tensor, var: Tensor) -> None:
    fill(var=(var, batch_norm.channel_variances(input, mean)))


def sync_bn_forward_output(
    input: Tensor,
    mean: Tensor,
    var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    norm: Tensor,
    std: Tensor,
    output: Tensor,
    eps: float,
    momentum: Tensor | float,
    group_size: int,
) -> None:
    """Every rank counts as having this one's number of values."""
    result, normalized, deviation = batch_norm.normalize(input, mean, var, weight, bias, eps)
    outputs = {"output": (output, result), "norm": (norm, normalized), "std": (std, deviation)}
    if running_mean is not None and running_var is not None:
        count = input.shape[0] * input.shape[2] * checks.integer("group_size", group_size, minimum=1)
        next_mean, next_var = batch_norm.running_statistics((running_mean, running_var), mean, var, count, momentum)
        outputs |= {"running_mean": (running_mean, next_mean), "running_var": (running_var, next_var)}
    fill(**outputs)


def sync_bn_backward_param(grad_output: Tensor, norm: Tensor, grad_weight: Tensor, grad_bias: Tensor) -> None:
    of_weight, of_bias = batch_norm.parameter_gradients(grad_output, norm)
    fill(grad_weight=(grad_weight, of_weight), grad_bias=(grad_bias, of_bias))


def sync_bn_backward_data(
    grad_output: Tensor,
    weight: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    norm: Tensor,
    std: Tensor,
    grad_input: Tensor,
) -> None:
    fill(grad_input=(grad_input, batch_norm.input_gradient(grad_output, norm, std, weight, grad_weight, grad_bias)))
