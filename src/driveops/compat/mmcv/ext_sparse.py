"""`indice_pairs` is our neighbour table, transposed to (K, M). Only these functions can read it."""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.compat.shared.names import gradients
from driveops.compat.shared.sparse import make_map, window_of
from driveops.ops.sparse import maps
from driveops.ops.sparse.op import CONVOLUTION, POOLING


def get_indice_pairs_3d_forward(
    indices: Tensor,
    batch_size: int,
    out_shape: Any,
    spatial_shape: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_padding: Any,
    subm: int,
    transpose: int,
) -> list[Tensor]:
    if transpose:
        raise NotImplementedError("driveops does not supply mmcv._ext.get_indice_pairs_3d_forward with transpose")
    found = make_map(
        indices, spatial_shape, batch_size, window_of(kernel_size, stride, padding, dilation, bool(subm)), bool(subm)
    )
    return [found.out_indices, found.table.T, (found.table >= 0).sum(dim=0, dtype=torch.int32)]


def get_indice_pairs_3d_backward(indices: Tensor, grid: Tensor, *rest: Any) -> list[Tensor]:
    """Despite its name, the same with a scratch grid."""
    return get_indice_pairs_3d_forward(indices, *rest)


def indice_conv_forward(
    features: Tensor, filters: Tensor, indice_pairs: Tensor, counts: Tensor, sites: int, inverse: int, subm: int
) -> Tensor:
    return CONVOLUTION.call(features, _by_tap(filters, features), None, _table(indice_pairs, sites, inverse))


def fused_indice_conv_forward(features: Tensor, filters: Tensor, bias: Tensor, *rest: Any) -> Tensor:
    return indice_conv_forward(features, filters, *rest) + bias


def indice_conv_backward(
    features: Tensor, filters: Tensor, grad: Tensor, indice_pairs: Tensor, counts: Tensor, inverse: int, subm: int
) -> list[Tensor]:
    arguments = (features.detach(), _by_tap(filters.detach(), features), None, _table(indice_pairs, len(grad), inverse))
    grad_features, grad_filters = gradients("sparse_conv", grad, *arguments, needed=[True, True, False])
    return [grad_features, grad_filters.reshape(filters.shape).to(filters.dtype)]


def indice_maxpool_forward(features: Tensor, indice_pairs: Tensor, counts: Tensor, sites: int) -> Tensor:
    """mmcv's maximum starts from 0, and its pooling layer calls this outside autograd."""
    return POOLING.call(features.detach(), indice_pairs.T).relu_()


def indice_maxpool_backward(
    features: Tensor, output: Tensor, grad: Tensor, indice_pairs: Tensor, counts: Tensor
) -> Tensor:
    """Every input that equals the maximum gets all of its gradient."""
    total, outputs = torch.zeros_like(features), torch.nn.functional.pad(output, (0, 0, 0, 1), value=math.nan)
    for sites in maps.TRANSPOSE.call(indice_pairs.T, len(features)).unbind(1) if len(grad) else ():
        total += torch.where(features == outputs[sites], grad[sites], 0)
    return total


def _by_tap(filters: Tensor, features: Tensor) -> Tensor:
    return filters.flatten(0, -3).to(features.dtype)


def _table(indice_pairs: Tensor, sites: int, inverse: int) -> Tensor:
    return maps.TRANSPOSE.call(indice_pairs.T, sites) if inverse else indice_pairs.T
