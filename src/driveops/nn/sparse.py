import math
from typing import Any

import torch
from torch import Tensor, nn

from driveops.core import checks
from driveops.core.checks import IntOrInts
from driveops.nn import spconv2
from driveops.nn.batch_norm import normalize_any_rows
from driveops.ops.sparse.op import sparse_conv3d, sparse_inverse_conv3d, sparse_max_pool3d, submanifold_conv3d
from driveops.ops.sparse.tensor import SparseTensor
from driveops.ops.sparse.window import make_window

Device = torch.device | str | None


class SparseModule(nn.Module):
    """Marks a module that `SparseSequential` gives the whole sparse tensor, and not only its features."""


class SparseSequential(nn.Sequential, SparseModule):
    """Runs modules in turn. Any that is no `SparseModule`, such as a norm or a ReLU, is applied to the features."""

    def forward(self, input: Any) -> Any:
        for module in self:
            if not isinstance(input, SparseTensor) or isinstance(module, SparseModule):
                input = module(input)
            elif isinstance(module, nn.BatchNorm1d):
                input = input.with_features(normalize_any_rows(module, input.features))
            else:
                input = input.with_features(module(input.features))
        return input


class _SparseConv(SparseModule):
    """The weight is (kx, ky, kz, C, Cout), as in mmcv. spconv 2's (Cout, kx, ky, kz, C) loads too."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        bias: bool,
        device: Device,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self.in_channels = checks.integer("in_channels", in_channels, minimum=1)
        self.out_channels = checks.integer("out_channels", out_channels, minimum=1)
        self.kernel_size = checks.integers("kernel_size", kernel_size, 3, minimum=1)
        self.weight = nn.Parameter(
            torch.empty(*self.kernel_size, self.in_channels, self.out_channels, device=device, dtype=dtype)
        )
        self.bias = nn.Parameter(torch.empty(self.out_channels, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """As `torch.nn.Conv3d` does."""
        bound = 1 / math.sqrt(math.prod(self.weight.shape[:-1]))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        names = [name for name in ("kernel_size", "stride", "padding", "dilation") if hasattr(self, name)]
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *rest: Any, **named: Any
    ) -> None:
        weight = state_dict.get(prefix + "weight")
        version = local_metadata.get("version")
        if isinstance(weight, Tensor) and spconv2.has_their_layout(weight, self.weight.shape, version):
            pointwise = spconv2.is_pointwise(self.kernel_size, getattr(self, "stride", ()))
            state_dict[prefix + "weight"] = spconv2.in_our_layout(weight, pointwise)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *rest, **named)


class SubMConv3d(_SparseConv):
    """`driveops.submanifold_conv3d` with its weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        *,
        dilation: IntOrInts = 1,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias, device, dtype)
        self.dilation = checks.integers("dilation", dilation, 3, minimum=1)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return submanifold_conv3d(x, self.weight, self.bias, self.dilation)


class SparseConv3d(_SparseConv):
    """`driveops.sparse_conv3d` with its weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        *,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias, device, dtype)
        _, self.stride, self.padding, self.dilation = make_window(kernel_size, stride, padding, dilation)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse_conv3d(x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class SparseInverseConv3d(_SparseConv):
    """`driveops.sparse_inverse_conv3d` with its weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        *,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias, device, dtype)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse_inverse_conv3d(x, self.weight, self.bias)


class SparseMaxPool3d(SparseModule):
    """`driveops.sparse_max_pool3d`."""

    def __init__(
        self, kernel_size: IntOrInts, stride: IntOrInts | None = None, padding: IntOrInts = 0, dilation: IntOrInts = 1
    ) -> None:
        super().__init__()
        window = make_window(kernel_size, kernel_size if stride is None else stride, padding, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = window

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse_max_pool3d(x, self.kernel_size, self.stride, self.padding, self.dilation)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, dilation={self.dilation}"
