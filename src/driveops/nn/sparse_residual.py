from collections.abc import Callable

import torch
from torch import nn

from driveops.core import checks
from driveops.core.checks import IntOrInts
from driveops.nn.batch_norm import apply_to_rows
from driveops.nn.sparse import Device, SparseModule, SubMConv1d, SubMConv2d, SubMConv3d
from driveops.ops.add_relu import add_relu
from driveops.ops.sparse.tensor import SparseTensor

torch.fx.wrap("add_relu")  # One node of a symbolic trace.

_CONVOLUTIONS = {1: SubMConv1d, 2: SubMConv2d, 3: SubMConv3d}


class SparseResidualBlock(SparseModule):
    """``relu(x + bn2(conv2(relu(bn1(conv1(x))))))``, with submanifold convolutions.

    The four layers have the names that they have in the `SparseBasicBlock` of OpenPCDet and of mmdetection3d.

    Args:
        kernel_size: One number for a grid of three axes, or else a size for each axis.
        bias: Whether the convolutions have one. OpenPCDet's do.
        norm: Makes a norm from the number of channels. The default is CenterPoint's: batch norm with an `eps` of 0.001
            and a `momentum` of 0.01.
    """

    def __init__(
        self,
        channels: int,
        kernel_size: IntOrInts = 3,
        *,
        bias: bool = False,
        norm: Callable[[int], nn.Module] | None = None,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        channels = checks.integer("channels", channels, minimum=1)
        sizes = checks.as_python("kernel_size", kernel_size)
        convolution = _CONVOLUTIONS.get(len(sizes) if isinstance(sizes, (tuple, list)) else 3)
        if convolution is None:
            raise ValueError(f"kernel_size must hold 1 to 3 integers, got {tuple(sizes)}")
        make_norm = norm or _batch_norm
        self.conv1 = convolution(channels, channels, sizes, bias=bias, device=device, dtype=dtype)
        self.bn1 = make_norm(channels).to(device=device, dtype=dtype)
        self.conv2 = convolution(channels, channels, sizes, bias=bias, device=device, dtype=dtype)
        self.bn2 = make_norm(channels).to(device=device, dtype=dtype)

    def forward(self, x: SparseTensor) -> SparseTensor:
        hidden = apply_to_rows(self.bn1, self.conv1(x).features).relu()
        change = apply_to_rows(self.bn2, self.conv2(x.with_features(hidden)).features)
        return x.with_features(add_relu(change, x.features))


def _batch_norm(channels: int) -> nn.Module:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)
