"""spconv's pooling layers."""

from typing import Any

import torch
from torch import Tensor

from driveops.compat.spconv import maps
from driveops.compat.spconv.constants import ConvAlgo
from driveops.compat.spconv.layer import WindowLayer
from driveops.compat.spconv.modules import SparseModule
from driveops.compat.spconv.tensor import SparseConvTensor, checked_sizes
from driveops.core.checks import IntOrInts
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.sparse.pooling import POOLING, average
from driveops.ops.sparse.tied_maxima import gradient_to_every_maximum
from driveops.ops.sparse.whole_grids import reduce_grids


class _MaximumWithZero(torch.autograd.Function):
    """spconv's maximum starts from 0, and each input that equals it gets the whole gradient."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, table: Tensor) -> Tensor:
        output: Tensor = POOLING.call(features, table).clamp_(min=0)
        ctx.save_for_backward(features, output, table)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        features, output, table = ctx.saved_tensors
        return gradient_to_every_maximum(features, output, grad, table), None


class _Pool(WindowLayer):
    _REDUCE: str

    def __init__(
        self,
        ndim: int,
        kernel_size: IntOrInts = 3,
        stride: IntOrInts | None = 1,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        indice_key: Any = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        if subm:
            raise NotImplementedError("driveops does not supply spconv's pooling with subm=True")
        geometry = (kernel_size, kernel_size if stride is None else stride, padding, dilation)
        super().__init__(
            ndim, geometry, subm=False, indice_key=indice_key, algo=algo, counts_voxels=record_voxel_count, name=name
        )
        self.record_voxel_count = record_voxel_count

    @outside_graphs
    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        self._check_input(input)
        record = maps.strided_map(self, input)
        repeats = record.cells.repeats
        features = input.features if repeats is None else repeats.merge(input.features, self._REDUCE)
        pool = _MaximumWithZero.apply if self._REDUCE == "max" else average
        self._count_voxels(len(record.table))
        return maps.forward_output(self, input, record, pool(features, record.table))


class SparseMaxPool(_Pool):
    _REDUCE = "max"


class SparseAvgPool(_Pool):
    _REDUCE = "mean"


class _WithFixedAxes(_Pool):
    _AXES: int

    def __init__(
        self,
        kernel_size: IntOrInts,
        stride: IntOrInts | None = None,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation)
        super().__init__(self._AXES, *geometry, indice_key, algo=algo, record_voxel_count=record_voxel_count, name=name)


class SparseMaxPool1d(_WithFixedAxes, SparseMaxPool):
    _AXES = 1


class SparseMaxPool2d(_WithFixedAxes, SparseMaxPool):
    _AXES = 2


class SparseMaxPool3d(_WithFixedAxes, SparseMaxPool):
    _AXES = 3


class SparseMaxPool4d(_WithFixedAxes, SparseMaxPool):
    _AXES = 4


class SparseAvgPool1d(_WithFixedAxes, SparseAvgPool):
    _AXES = 1


class SparseAvgPool2d(_WithFixedAxes, SparseAvgPool):
    _AXES = 2


class SparseAvgPool3d(_WithFixedAxes, SparseAvgPool):
    _AXES = 3


class SparseGlobalMaxPool(SparseModule):
    def forward(self, input: SparseConvTensor) -> Tensor:
        batch_size, *_ = checked_sizes(input)
        return reduce_grids(input.features, input.indices, batch_size, "max")


class SparseGlobalAvgPool(SparseModule):
    def forward(self, input: SparseConvTensor) -> Tensor:
        batch_size, *_ = checked_sizes(input)
        return reduce_grids(input.features, input.indices, batch_size, "mean")
