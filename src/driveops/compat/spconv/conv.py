"""spconv's convolutions, whose weight is (Cout, …kernel, C)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from driveops.compat.spconv import maps
from driveops.compat.spconv.constants import ConvAlgo
from driveops.compat.spconv.layer import WindowLayer
from driveops.compat.spconv.tensor import SparseConvTensor
from driveops.compat.spconv.tensorview import Activation
from driveops.core import checks
from driveops.core.checks import IntOrInts
from driveops.core.tensors import product_dtype
from driveops.nn.spconv2 import is_pointwise
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.sparse.convolution import convolve


class SparseConvolution(WindowLayer):
    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts = 3,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: IntOrInts = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        act_type: Activation = Activation.None_,
        act_alpha: float = 0,
        act_beta: float = 0,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            ndim,
            (kernel_size, stride, padding, dilation),
            subm=subm,
            indice_key=indice_key,
            algo=algo,
            counts_voxels=record_voxel_count and not subm and not inverse,
            name=name,
            device=device,
        )
        self.in_channels = checks.integer("in_channels", in_channels, minimum=1)
        self.out_channels = checks.integer("out_channels", out_channels, minimum=1)
        if groups != 1:
            raise ValueError(f"groups must be 1, got {groups}")
        self.groups = groups
        self.output_padding = list(checks.integers("output_padding", output_padding, ndim, minimum=0))
        self.transposed = transposed
        self.inverse = inverse
        self.conv1x1 = is_pointwise(self.kernel_size, () if subm else self.stride)
        if self.conv1x1 and not subm and any(self.padding):
            raise ValueError(f"padding must be 0 where every kernel size and stride is 1, got {self.padding}")
        self.fp32_accum = fp32_accum
        self.record_voxel_count = record_voxel_count
        checks.one_of("act_type", getattr(act_type, "name", act_type), list(Activation.__members__))
        self.act_type = Activation[getattr(act_type, "name", str(act_type))]  # It may come from the real cumm.
        self.act_alpha = act_alpha
        self.act_beta = act_beta
        self.weight_shape = [self.out_channels, *self.kernel_size, self.in_channels]
        self.weight = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(self.out_channels, device=device, dtype=dtype)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            nn.init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, bias={self.bias is not None}"

    # A compiler could fuse nothing here, and would make a graph for each layer of a model.
    @outside_graphs
    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        output = self._forward_with(None, input)
        if add_input is not None:
            output = output + add_input
        if self.act_type is not Activation.None_:
            output = output.replace_feature(self._activate(output.features))
        return output

    @outside_graphs
    def _forward_with(self, epilogue: Epilogue | None, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        checks.shape("features", input.features, (len(input.indices), self.in_channels), "(N, in_channels)")
        if self.conv1x1:
            return _followed_by(epilogue, self._multiply_rows(input))
        if self.subm:
            return self._convolve_own_cells(input, epilogue)
        if self.inverse:
            return self._convolve_back(input, epilogue)
        return self._convolve_to_new_cells(input, epilogue)

    def _multiply_rows(self, input: SparseConvTensor) -> SparseConvTensor:
        """spconv reads the weight's memory as (C, Cout) without transposing it, and models were trained so."""
        features = input.features
        dtype = product_dtype(features)
        matrix = self.weight.reshape(self.in_channels, self.out_channels).to(dtype)
        product = features @ matrix if self.bias is None else torch.addmm(self.bias.to(dtype), features, matrix)
        output = input.replace_feature(product)
        if self.transposed:
            output.spatial_shape = [sum(pair) for pair in zip(input.spatial_shape, self.output_padding, strict=True)]
        return output

    def _convolve_own_cells(self, input: SparseConvTensor, epilogue: Epilogue | None) -> SparseConvTensor:
        record = maps.own_map(self, input)
        repeats = record.cells.repeats
        operands = (*self._operands(input.features), record.table)
        if repeats is None:
            return maps.forward_output(self, input, record, convolve(*operands, epilogue=epilogue))
        return _followed_by(epilogue, maps.forward_output(self, input, record, repeats.convolve_submanifold(*operands)))

    def _convolve_to_new_cells(self, input: SparseConvTensor, epilogue: Epilogue | None) -> SparseConvTensor:
        record = maps.strided_map(self, input, self.transposed)
        repeats = record.cells.repeats
        features = input.features if repeats is None else repeats.merge(input.features, "sum")
        self._count_voxels(len(record.table))
        features = convolve(*self._operands(features), record.table, epilogue=epilogue)
        return maps.forward_output(self, input, record, features)

    def _convolve_back(self, input: SparseConvTensor, epilogue: Epilogue | None) -> SparseConvTensor:
        record, table = maps.inverse_map(self, input)
        repeats = record.cells.repeats
        operands = (*self._operands(input.features), table)
        if repeats is None:
            return maps.inverse_output(input, record, convolve(*operands, epilogue=epilogue))
        return _followed_by(epilogue, maps.inverse_output(input, record, repeats.spread(convolve(*operands))))

    def _operands(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The features, a (K, C, Cout) weight and the bias, in one dtype. A cast also lays the weight out."""
        dtype = product_dtype(features)
        weight = self.weight.flatten(1, -2).permute(1, 2, 0)
        if weight.dtype is not dtype:
            weight = weight.to(dtype, memory_format=torch.contiguous_format)
        return features.to(dtype), weight, None if self.bias is None else self.bias.to(dtype)

    def _activate(self, features: Tensor) -> Tensor:
        if self.act_type is Activation.LeakyReLU:
            return nn.functional.leaky_relu(features, self.act_alpha)
        return features.relu() if self.act_type is Activation.ReLU else features.sigmoid()


def is_sparse_conv(module: nn.Module) -> bool:
    return isinstance(module, SparseConvolution)


def _followed_by(epilogue: Epilogue | None, output: SparseConvTensor) -> SparseConvTensor:
    return output if epilogue is None else output.replace_feature(epilogue.apply(output.features))
