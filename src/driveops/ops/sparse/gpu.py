"""Sparse convolution and its gradients, in either of two forms. Neither scatters anything, so there are no atomics."""

import torch
from torch import Tensor

from driveops.core.gradient import unpack
from driveops.gpu import layout
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops.sparse import gpu_columns, gpu_tiles, maps
from driveops.ops.sparse.gpu_plan import Choice, Tiles


def sparse_conv(
    output: Tensor, features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor, *, choice: Choice
) -> None:
    """Takes the sites as they come, since it cannot know whether the table will serve again."""
    sparse_ordered_conv(output, features, weight, bias, table, None, choice=choice)


def sparse_conv_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    needed: list[bool],
    *,
    choice: Choice,
) -> None:
    no_ordering = (None, None, None)
    sparse_ordered_conv_backward(gradients, grad, features, weight, bias, table, *no_ordering, needed, choice=choice)


def sparse_ordered_conv(
    output: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    order: Tensor | None,
    *for_backward: Tensor | None,
    choice: Choice,
) -> None:
    sparse_fused_conv(output, features, weight, bias, table, order, residual=None, relu=False, choice=choice)


def sparse_fused_conv(
    output: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    order: Tensor | None,
    residual: Tensor | None,
    relu: bool,
    *,
    choice: Choice,
) -> None:
    bias = _dense(bias)
    table = table.contiguous()
    epilogue = Epilogue(_dense(residual), relu)
    if isinstance(choice, Tiles):
        gpu_tiles.convolve(choice, output, features, weight, bias, table, _dense(order), epilogue)
    else:
        gpu_columns.convolve(choice, output, features, weight, bias, table)
        epilogue.apply(output)  # In place. cuBLAS cannot do it, and the candidates' timing includes this.


def sparse_ordered_conv_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    order: Tensor | None,
    transposed: Tensor | None,
    transposed_order: Tensor | None,
    needed: list[bool],
    *,
    choice: Choice,
) -> None:
    grad_features, grad_weight, grad_bias = unpack(gradients, needed)
    grad = grad.contiguous()
    table = table.contiguous()
    if grad_bias is not None:
        torch.sum(grad, dim=0, out=grad_bias)  # torch sums half types in f32.
    if grad_weight is not None:
        if isinstance(choice, Tiles):
            grad_weight.copy_(gpu_tiles.weight_gradient(choice, grad, features, table, _dense(order)))
        else:
            grad_weight.copy_(gpu_columns.weight_gradient(choice, grad, features, table))
    with layout.filling(grad_features) as rows:
        if rows is not None:  # The same convolution, from the output sites to the input rows.
            if transposed is None:
                transposed = maps.TRANSPOSE.call(table, len(features))
            sparse_ordered_conv(rows, grad, weight.mT, None, transposed, transposed_order, choice=choice)


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()
