import math
from typing import Any

import torch
from torch import Tensor, nn

from driveops.core import checks
from driveops.core.checks import IntOrInts
from driveops.nn import spconv2
from driveops.nn.batch_norm import apply_to_rows
from driveops.ops import sparse
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops.sparse import op
from driveops.ops.sparse.tensor import SparseTensor
from driveops.ops.sparse.window import make_window, pooling_window

Device = torch.device | str | None


class SparseModule(nn.Module):
    """Marks a module that `SparseSequential` gives the whole sparse tensor, and not only its features."""


class SparseSequential(nn.Sequential, SparseModule):
    """Runs modules in turn. Any that is no `SparseModule`, such as a norm or a ReLU, is applied to the features."""

    def forward(self, input: Any) -> Any:
        for module in self:
            if not isinstance(input, SparseTensor) or isinstance(module, SparseModule):
                input = module(input)
            else:
                input = input.with_features(apply_to_rows(module, input.features))
        return input


class _SparseConv(SparseModule):
    """The weight is (kx, ky, kz, C, Cout), as in mmcv, or has fewer axes. spconv 2's (Cout, …, C) loads too."""

    _AXES: int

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
        self.kernel_size = checks.integers("kernel_size", kernel_size, self._AXES, minimum=1)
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
        names = ("kernel_size", "stride", "padding", "output_padding", "dilation")
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))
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


class _Submanifold(_SparseConv):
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
        self.dilation = checks.integers("dilation", dilation, self._AXES, minimum=1)

    def _forward_with(self, epilogue: Epilogue, x: SparseTensor) -> SparseTensor:
        return op.submanifold_conv(self._AXES, x, self.weight, self.bias, self.dilation, epilogue)


class _Strided(_SparseConv):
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
        _, self.stride, self.padding, self.dilation = make_window(kernel_size, stride, padding, dilation, self._AXES)

    def _forward_with(self, epilogue: Epilogue, x: SparseTensor) -> SparseTensor:
        window = (self.stride, self.padding, self.dilation)
        return op.strided_conv(self._AXES, x, self.weight, self.bias, *window, epilogue)


class _Transposed(_SparseConv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        output_padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        *,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, bias, device, dtype)
        _, self.stride, self.padding, self.dilation = make_window(kernel_size, stride, padding, dilation, self._AXES)
        self.output_padding = checks.integers("output_padding", output_padding, self._AXES, minimum=0)

    def _forward_with(self, epilogue: Epilogue, x: SparseTensor) -> SparseTensor:
        window = (self.stride, self.padding, self.output_padding, self.dilation)
        return op.transposed_conv(self._AXES, x, self.weight, self.bias, *window, epilogue)


class _Inverse(_SparseConv):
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

    def _forward_with(self, epilogue: Epilogue, x: SparseTensor) -> SparseTensor:
        return op.inverse_conv(self._AXES, x, self.weight, self.bias, epilogue)


class _Pool(SparseModule):
    _AXES: int

    def __init__(
        self, kernel_size: IntOrInts, stride: IntOrInts | None = None, padding: IntOrInts = 0, dilation: IntOrInts = 1
    ) -> None:
        super().__init__()
        window = pooling_window(kernel_size, stride, padding, dilation, self._AXES)
        self.kernel_size, self.stride, self.padding, self.dilation = window

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, dilation={self.dilation}"


class SubMConv1d(_Submanifold):
    """`driveops.submanifold_conv1d` with its weight and bias."""

    _AXES = 1

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.submanifold_conv1d(x, self.weight, self.bias, self.dilation)


class SubMConv2d(_Submanifold):
    """`driveops.submanifold_conv2d` with its weight and bias."""

    _AXES = 2

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.submanifold_conv2d(x, self.weight, self.bias, self.dilation)


class SubMConv3d(_Submanifold):
    """`driveops.submanifold_conv3d` with its weight and bias."""

    _AXES = 3

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.submanifold_conv3d(x, self.weight, self.bias, self.dilation)


class SparseConv1d(_Strided):
    """`driveops.sparse_conv1d` with its weight and bias."""

    _AXES = 1

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_conv1d(x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class SparseConv2d(_Strided):
    """`driveops.sparse_conv2d` with its weight and bias."""

    _AXES = 2

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class SparseConv3d(_Strided):
    """`driveops.sparse_conv3d` with its weight and bias."""

    _AXES = 3

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_conv3d(x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class SparseConvTranspose1d(_Transposed):
    """`driveops.sparse_conv_transpose1d` with its weight and bias."""

    _AXES = 1

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_conv_transpose1d(
            x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.dilation
        )


class SparseConvTranspose2d(_Transposed):
    """`driveops.sparse_conv_transpose2d` with its weight and bias."""

    _AXES = 2

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_conv_transpose2d(
            x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.dilation
        )


class SparseConvTranspose3d(_Transposed):
    """`driveops.sparse_conv_transpose3d` with its weight and bias."""

    _AXES = 3

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_conv_transpose3d(
            x, self.weight, self.bias, self.stride, self.padding, self.output_padding, self.dilation
        )


class SparseInverseConv1d(_Inverse):
    """`driveops.sparse_inverse_conv1d` with its weight and bias."""

    _AXES = 1

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_inverse_conv1d(x, self.weight, self.bias)


class SparseInverseConv2d(_Inverse):
    """`driveops.sparse_inverse_conv2d` with its weight and bias."""

    _AXES = 2

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_inverse_conv2d(x, self.weight, self.bias)


class SparseInverseConv3d(_Inverse):
    """`driveops.sparse_inverse_conv3d` with its weight and bias."""

    _AXES = 3

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_inverse_conv3d(x, self.weight, self.bias)


class SparseMaxPool1d(_Pool):
    """`driveops.sparse_max_pool1d`."""

    _AXES = 1

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_max_pool1d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class SparseMaxPool2d(_Pool):
    """`driveops.sparse_max_pool2d`."""

    _AXES = 2

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_max_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class SparseMaxPool3d(_Pool):
    """`driveops.sparse_max_pool3d`."""

    _AXES = 3

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_max_pool3d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class SparseAvgPool1d(_Pool):
    """`driveops.sparse_avg_pool1d`."""

    _AXES = 1

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_avg_pool1d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class SparseAvgPool2d(_Pool):
    """`driveops.sparse_avg_pool2d`."""

    _AXES = 2

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_avg_pool2d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class SparseAvgPool3d(_Pool):
    """`driveops.sparse_avg_pool3d`."""

    _AXES = 3

    def forward(self, x: SparseTensor) -> SparseTensor:
        return sparse.sparse_avg_pool3d(x, self.kernel_size, self.stride, self.padding, self.dilation)


class SparseGlobalMaxPool(SparseModule):
    """`driveops.sparse_global_max_pool`."""

    def forward(self, x: SparseTensor) -> Tensor:
        return sparse.sparse_global_max_pool(x)


class SparseGlobalAvgPool(SparseModule):
    """`driveops.sparse_global_avg_pool`."""

    def forward(self, x: SparseTensor) -> Tensor:
        return sparse.sparse_global_avg_pool(x)


class SparseToBev(SparseModule):
    """`driveops.sparse_to_bev`."""

    def forward(self, x: SparseTensor) -> Tensor:
        return sparse.sparse_to_bev(x)
