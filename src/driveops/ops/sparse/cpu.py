"""Prepares the layouts that the kernels read, and launches them."""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout, packing, reduce
from driveops.cpu.kernel import Scratch
from driveops.ops.sparse import cpu_conv, cpu_pool
from driveops.ops.sparse import plan as cpu_plan
from driveops.ops.sparse.cpu_maps import sparse_transpose

sparse_conv = cpu_conv.convolve


def sparse_fused_conv(
    output: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    order: Tensor | None,
    residual: Tensor | None,
    relu: bool,
) -> None:
    cpu_conv.convolve(output, features, weight, bias, table, residual, relu)


def sparse_conv_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    needed: list[bool],
) -> None:
    grad_features, grad_weight, grad_bias = unpack(gradients, needed)
    grad = layout.dense(grad, packing.factor_dtype(grad, weight))
    if grad_bias is not None:
        sites, outputs = grad.shape
        grad_bias.copy_(reduce.sum_middle_axis(grad, 1, sites, outputs))
    if grad_weight is not None:
        cpu_conv.weight_gradient(grad_weight, features, grad, table)
    if grad_features is not None:
        with layout.filling(grad_features) as rows:  # The same convolution, from the output sites to the input rows.
            cpu_conv.convolve(rows, grad, weight.transpose(1, 2), bias=None, table=_transposed(table, len(features)))


def sparse_max_pool(output: Tensor, features: Tensor, table: Tensor) -> None:
    plan = cpu_plan.sparse_max_pool(settings.current_platform(), features, table)
    sizes = _pooling_sizes(features, table)
    active_taps = Scratch(sizes.taps, table.dtype)
    cpu_pool.pool(plan, sizes, features.contiguous(), table.contiguous(), output, active_taps)


def sparse_max_pool_backward(
    gradients: list[Tensor], grad: Tensor, features: Tensor, table: Tensor, needed: list[bool]
) -> None:
    if not gradients:
        return
    platform = settings.current_platform()
    sizes = _pooling_sizes(features, table)
    active_taps = Scratch(sizes.taps, table.dtype)

    by_site = cpu_plan.sparse_max_pool(platform, features, table)
    winners = memory.empty(grad.numel(), compute_dtype(grad.dtype))
    cpu_pool.find_winners(by_site, sizes, features.contiguous(), table.contiguous(), winners, active_taps)

    transposed = _transposed(table, sizes.rows)
    by_row = cpu_plan.sparse_max_pool(platform, features, transposed)
    with layout.filling(gradients[0]) as grad_features:
        cpu_pool.collect_gradients(by_row, sizes, transposed, winners, grad.contiguous(), grad_features, active_taps)


def sparse_tied_maxima(gradient: Tensor, features: Tensor, output: Tensor, grad: Tensor, table: Tensor) -> None:
    sizes = _pooling_sizes(features, table)
    transposed = _transposed(table, sizes.rows)
    plan = cpu_plan.sparse_max_pool(settings.current_platform(), features, transposed)
    dtype = torch.promote_types(compute_dtype(features.dtype), torch.promote_types(output.dtype, grad.dtype))
    operands = [layout.dense(each, dtype) for each in (features, output, grad)]
    with layout.filling(gradient, dtype) as sums:
        cpu_pool.collect_ties(plan, sizes, transposed, *operands, sums, Scratch(sizes.taps, table.dtype))


def _pooling_sizes(features: Tensor, table: Tensor) -> cpu_conv.Sizes:
    rows, channels = features.shape
    sites, taps = table.shape
    return cpu_conv.Sizes(rows, sites, taps, channels, outputs=channels)


def _transposed(table: Tensor, rows: int) -> Tensor:
    transposed = memory.empty(rows * table.shape[1], table.dtype).view(rows, table.shape[1])
    sparse_transpose(transposed, table, rows)
    return transposed
