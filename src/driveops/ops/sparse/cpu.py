"""Prepares the layouts that the kernels read, and launches them."""

from torch import Tensor

from driveops.core import memory, settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout, reduce
from driveops.cpu.kernel import Scratch
from driveops.ops.sparse import cpu_conv, cpu_pool
from driveops.ops.sparse.cpu_maps import sparse_transpose
from driveops.ops.sparse.plan import plan_pooling

sparse_conv = cpu_conv.convolve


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
    grad = layout.dense(grad, compute_dtype(grad.dtype))
    if grad_bias is not None:
        grad_bias.copy_(reduce.sum_middle_axis(grad, 1, *grad.shape))
    if grad_weight is not None:
        cpu_conv.weight_gradient(grad_weight, features, grad, table)
    if grad_features is not None:
        with layout.filling(grad_features) as rows:
            cpu_conv.convolve(rows, grad, weight.transpose(1, 2), None, _transposed(table, len(features)))


def sparse_max_pool(output: Tensor, features: Tensor, table: Tensor) -> None:
    plan = plan_pooling(len(table), table.shape[1], features.shape[1], settings.current_platform())
    cpu_pool.pool(
        plan, _pooling_sizes(features, table), features.contiguous(), table.contiguous(), output, _taps(table)
    )


def sparse_max_pool_backward(
    gradients: list[Tensor], grad: Tensor, features: Tensor, table: Tensor, needed: list[bool]
) -> None:
    if not gradients:
        return
    s, platform = _pooling_sizes(features, table), settings.current_platform()
    by_site, by_row = (plan_pooling(count, s.taps, s.channels, platform) for count in (s.sites, s.rows))
    winners = memory.empty(grad.numel(), compute_dtype(grad.dtype))
    cpu_pool.find_winners(by_site, s, features.contiguous(), table.contiguous(), winners, _taps(table))
    with layout.filling(gradients[0]) as rows:
        cpu_pool.route(by_row, s, _transposed(table, s.rows), winners, grad.contiguous(), rows, _taps(table))


def _pooling_sizes(features: Tensor, table: Tensor) -> cpu_conv.Sizes:
    return cpu_conv.Sizes(len(features), len(table), table.shape[1], features.shape[1], features.shape[1])


def _taps(table: Tensor) -> Scratch:
    return Scratch(table.shape[1], table.dtype)


def _transposed(table: Tensor, rows: int) -> Tensor:
    transposed = memory.empty(rows * table.shape[1], table.dtype).view(rows, table.shape[1])
    sparse_transpose(transposed, table, rows)
    return transposed
