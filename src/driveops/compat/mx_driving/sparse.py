"""spconv 1's containers and layers, as mx_driving has them."""

import copy
import math
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from driveops.compat.mx_driving import sparse_maps
from driveops.compat.shared import sparse, spconv2
from driveops.core import checks
from driveops.nn.folding import fold_batch_norm_
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops.sparse.window import make_window


def scatter_nd(indices: Tensor, updates: Tensor, shape: Any) -> Tensor:
    sizes = [checks.integer("shape", int(size), minimum=0) for size in shape]
    checks.fits_memory("shape", math.prod(sizes) * updates.element_size())
    return updates.new_zeros(sizes).index_put(tuple(indices.long().unbind(-1)), updates)


class SparseConvTensor:
    def __init__(
        self, features: Tensor, indices: Tensor, spatial_shape: Any, batch_size: int, grid: Any = None
    ) -> None:
        self.features = features
        self.indices = indices if indices.dtype is torch.int32 else sparse.narrowed(indices)
        self.spatial_shape = spatial_shape
        self.batch_size = batch_size
        self.grid = grid
        self.indice_dict: dict[Any, Any] = {}

    @property
    def spatial_size(self) -> int:
        return math.prod(map(int, self.spatial_shape))

    @property
    def sparity(self) -> float:
        return len(self.indices) / max(1, self.spatial_size * int(self.batch_size))

    def find_indice_pair(self, key: Any) -> Any:
        return self.indice_dict.get(key)

    def replace_feature(self, features: Tensor) -> "SparseConvTensor":
        other = copy.copy(self)
        other.features = features
        return other

    def dense(self, channels_first: bool = True) -> Tensor:
        return sparse.dense(self, channels_first)


class SparseModule(nn.Module):
    """Marks a module that takes the whole sparse tensor."""


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule)


class ToDense(SparseModule):
    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


class SparseSequential(nn.Sequential, SparseModule):
    def __init__(self, *modules: Any, **named: nn.Module) -> None:
        super().__init__(*modules)
        self.sparity_dict: dict[str, float] = {}
        for name, module in named.items():
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"name must be new, got {name!r}")
        self.add_module(name, module)

    def forward(self, input: Any) -> Any:
        for name, module in zip(self._modules, self, strict=True):
            if isinstance(module, SparseModule):
                self.sparity_dict[name] = input.sparity
                input = module(input)
            elif not isinstance(input, SparseConvTensor):
                input = module(input)
            elif len(input.indices):
                input.features = module(input.features)
        return input

    def fused(self) -> "SparseSequential":
        """With each batch norm that follows a convolution, and has running statistics, merged into a copy of that."""
        merged: list[Any] = []
        for module in self:
            has_statistics = isinstance(module, nn.BatchNorm1d) and module.running_var is not None
            if has_statistics and merged and isinstance(merged[-1], SparseConvolution):
                merged[-1] = copy.deepcopy(merged[-1])
                fold_batch_norm_(merged[-1], module)
            else:
                merged.append(module)
        return SparseSequential(OrderedDict((str(place), module) for place, module in enumerate(merged)))


class SparseConvolution(SparseModule):
    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Any = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Any = None,
        fused_bn: bool = False,
        mode: str | None = "mmcv",
    ) -> None:
        super().__init__()
        if (ndim, groups, transposed) != (3, 1, False):
            raise NotImplementedError(
                "driveops supplies mx_driving.SparseConvolution only in 3-D, ungrouped and not transposed"
            )
        in_channels = checks.integer("in_channels", in_channels, minimum=1)
        out_channels = checks.integer("out_channels", out_channels, minimum=1)
        window = make_window(kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = map(list, window)
        self.output_padding = list(checks.integers("output_padding", output_padding, 3, 0))
        self.ndim = ndim
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.groups = groups
        self.subm = subm
        self.transposed = transposed
        self.inverse = inverse
        self.fused_bn = fused_bn
        self.indice_key = indice_key
        self.mode = mode
        self.weight = nn.Parameter(torch.empty(*self.kernel_size, in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """mmcv takes the fan-in from the wrong axes of this layout, and models are tuned to that."""
        fan_in = math.prod(self.weight.shape[:-1])
        bound = (math.prod(self.weight.shape[1:]) if self.mode == "mmcv" else fan_in) ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -(fan_in**-0.5), fan_in**-0.5)

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._forward_with(None, input)

    def _forward_with(self, epilogue: Epilogue | None, input: SparseConvTensor) -> SparseConvTensor:
        output: SparseConvTensor = sparse.convolve(self, input, sparse_maps.route(self, input), epilogue)
        output.indice_dict = dict(input.indice_dict)  # So one branch of a model does not see the keys of another.
        return output

    _load_from_state_dict = spconv2.load_either_layout


class _Layer(SparseConvolution):
    _KIND: tuple[str, ...] = ()

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        mode: str | None = "mmcv",
    ) -> None:
        kind: dict[str, Any] = {**dict.fromkeys(self._KIND, True), "indice_key": indice_key, "mode": mode}
        super().__init__(3, in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, **kind)


class SparseConv3d(_Layer):
    pass


class SubMConv3d(_Layer):
    _KIND = ("subm",)


class SparseInverseConv3d(_Layer):
    _KIND = ("inverse",)
