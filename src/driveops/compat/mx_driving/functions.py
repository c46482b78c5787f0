"""Two autograd functions whose `forward` the Point Transformer example wraps. The operators do not pass through it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.compat.mx_driving import scatter, sparse
from driveops.compat.shared.names import function_class


def indice_subm_conv(
    features: Tensor,
    indices: Tensor,
    weight: Tensor,
    indices_offset: Tensor | None,
    out_spatial_shape: Any,
    out_channels: int,
    batch_size: int,
    kernel_size: Any,
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """mx_driving ignores the stride, padding, dilation, groups and bias that follow. Its map comes back unread."""
    with torch.device("meta"):
        layer = sparse.SubMConv3d(features.shape[-1], out_channels, kernel_size, bias=False)
    sites = sparse.SparseConvTensor(features, indices, out_spatial_shape, batch_size)
    return torch.func.functional_call(layer, {"weight": weight}, (sites,)).features, indices, indices_offset


def _with_forward(name: str, function: Callable[..., Any]) -> type:
    forward = staticmethod(lambda ctx, *arguments: function(*arguments))
    return type(name, (function_class(name, function),), {"forward": forward})


SubMConvFunction = _with_forward("SubMConvFunction", indice_subm_conv)
ScatterMaxFunction = _with_forward("ScatterMaxFunction", scatter.scatter_max)
