"""What other libraries' sparse layers cost beside the native call. Each call makes its neighbour map.

The adapters' classes are used where they are defined. Installing one would hide the real library from other rows.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from driveops.bench.workload import Function, Workload, plain
from driveops.bench.workloads import sparse as native
from driveops.bench.workloads.sparse import COARSE_GRID, GRID, coarse_sites, scan_cells
from driveops.compat.mmcv import sparse_maps as mmcv_maps
from driveops.compat.mx_driving import sparse as mx_driving
from driveops.compat.shared import sparse as shared
from driveops.compat.spconv.conv import SparseConvolution
from driveops.compat.spconv.tensor import SparseConvTensor
from driveops.ops.sparse.tensor import SparseTensor

_CHANNELS = 32
_KERNEL = (3, 3, 3)


class _MmcvLayer(mx_driving.SparseConvolution):
    """Runs as mmcv's layer does under the adapter. It has the same attributes, and mmcv need not be installed."""

    def forward(self, input: Any) -> Any:
        return shared.convolve(self, input, mmcv_maps.route(self, input))


@functools.cache
def _layer(kind: type, subm: bool) -> torch.nn.Module:
    """Each call gives it its weight."""
    with torch.random.fork_rng(devices=[]):
        return kind(3, _CHANNELS, _CHANNELS, _KERNEL, stride=1 if subm else 2, padding=1, bias=False, subm=subm)


def _run(layer: torch.nn.Module, x: Any, weight: Tensor) -> Tensor:
    return torch.func.functional_call(layer, {"weight": weight}, x).features


def _run_spconv(features: Tensor, cells: Tensor, weight: Tensor, subm: bool) -> Tensor:
    return _run(_layer(SparseConvolution, subm), SparseConvTensor(features, cells, GRID, 1), weight)


def _run_spconv_1(kind: type, features: Tensor, cells: Tensor, weight: Tensor, subm: bool) -> Tensor:
    return _run(_layer(kind, subm), mx_driving.SparseConvTensor(features, cells, GRID, 1), weight)


def spconv_submanifold_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return _run_spconv(features, cells, weight, subm=True)


def spconv_sparse_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return _run_spconv(features, cells, weight, subm=False)


def mmcv_submanifold_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return _run_spconv_1(_MmcvLayer, features, cells, weight, subm=True)


def mmcv_sparse_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return _run_spconv_1(_MmcvLayer, features, cells, weight, subm=False)


def mx_driving_submanifold_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return _run_spconv_1(mx_driving.SparseConvolution, features, cells, weight, subm=True)


def mx_driving_sparse_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return _run_spconv_1(mx_driving.SparseConvolution, features, cells, weight, subm=False)


def spconv_dense(features: Tensor, cells: Tensor) -> Tensor:
    return SparseConvTensor(features, cells, COARSE_GRID, 1).dense()


def mmcv_dense(features: Tensor, cells: Tensor) -> Tensor:
    """mx_driving's is the same function."""
    return mx_driving.SparseConvTensor(features, cells, COARSE_GRID, 1).dense()


def _native_dense(features: Tensor, cells: Tensor) -> Tensor:
    return SparseTensor(features, cells, COARSE_GRID).dense()


def _fill_and_permute(features: Tensor, cells: Tensor) -> Tensor:
    """What the libraries themselves do."""
    grid = features.new_zeros((1, *COARSE_GRID, features.shape[1]))
    grid[cells.long().unbind(1)] = features
    return grid.movedim(4, 1).contiguous()


def _layer_workload(function: Function, native_function: Function, has_outputs_first: bool = False) -> Workload:
    def make() -> tuple[Any, ...]:
        shape = (_CHANNELS, *_KERNEL, _CHANNELS) if has_outputs_first else (*_KERNEL, _CHANNELS, _CHANNELS)
        return torch.randn(len(scan_cells()), _CHANNELS), scan_cells(), torch.randn(shape) / _CHANNELS

    def call_natively(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
        return native_function(features, cells, weight.movedim(0, 4).contiguous() if has_outputs_first else weight)

    peers = (plain("native", call_natively, yardstick=True),)
    return Workload(function, f"adapter, 74k sites, {_CHANNELS}→{_CHANNELS}", make, peers)


_DENSE_PEERS = (plain("native", _native_dense, yardstick=True), plain("plain PyTorch", _fill_and_permute))

WORKLOADS = [
    _layer_workload(spconv_submanifold_conv3d, native.submanifold_conv3d, has_outputs_first=True),
    _layer_workload(spconv_sparse_conv3d, native.sparse_conv3d, has_outputs_first=True),
    _layer_workload(mmcv_submanifold_conv3d, native.submanifold_conv3d),
    _layer_workload(mmcv_sparse_conv3d, native.sparse_conv3d),
    _layer_workload(mx_driving_submanifold_conv3d, native.submanifold_conv3d),
    _layer_workload(mx_driving_sparse_conv3d, native.sparse_conv3d),
    Workload(spconv_dense, "adapter, 180×180×2, 128 channels", coarse_sites, _DENSE_PEERS),
    Workload(mmcv_dense, "adapter, 180×180×2, 128 channels", coarse_sites, _DENSE_PEERS),
]
