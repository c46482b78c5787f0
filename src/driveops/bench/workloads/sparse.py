"""Each call starts from plain tensors, so that its time includes making the neighbour map."""

import functools
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Function, Peer, Workload
from driveops.ops.sparse import op
from driveops.ops.sparse.tensor import SparseTensor
from driveops.ops.voxelize.hard import hard_voxelize

_GRID = (1440, 1440, 41)


def submanifold_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return op.submanifold_conv3d(SparseTensor(features, cells, _GRID), weight).features


def sparse_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return op.sparse_conv3d(SparseTensor(features, cells, _GRID), weight, stride=2, padding=1).features


def sparse_inverse_conv3d(features: Tensor, cells: Tensor, weight: Tensor) -> Tensor:
    return op.sparse_inverse_conv3d(
        op.sparse_max_pool3d(SparseTensor(features, cells, _GRID), 3, 2, 1), weight
    ).features


def sparse_max_pool3d(features: Tensor, cells: Tensor, _: Tensor) -> Tensor:
    return op.sparse_max_pool3d(SparseTensor(features, cells, _GRID), 2).features


@functools.cache
def _cells() -> Tensor:
    """The first 74,000 of BEVFusion's voxels of ten sweeps, in the order in which they came."""
    return hard_voxelize([scene.sweeps()], *scene.NUSCENES_GRID, max_points=1, max_voxels=74_000).cells


def _spconv(layer_name: str, *window: int) -> Peer:
    def prepare(features: Tensor, cells: Tensor, weight: Tensor) -> Function:
        import spconv.pytorch as spconv

        layer = getattr(spconv, layer_name)(*weight.shape[3:], 3, *window, bias=False).requires_grad_(False)
        layer.weight.copy_(weight.movedim(4, 0))
        return lambda features, cells, _: layer(spconv.SparseConvTensor(features, cells, list(_GRID), 1)).features

    # On a CPU its backward pass fails, and on several threads its sums are wrong.
    return Peer("spconv", prepare, trains=False, cpu_f32_only=True, uses_torch=False, checked=False)


def _flops(features: Tensor, cells: Tensor, weight: Tensor) -> int:
    pairs = submanifold_conv3d(
        torch.ones_like(features[:, :1]).float(), cells, torch.ones_like(weight[..., :1, :1]).float()
    )
    return 2 * int(pairs.double().sum()) * weight[0, 0, 0].numel()


def _workload(function: Function, channels: int, outputs: int, *peers: Peer, headline: bool = False) -> Workload:
    def make() -> tuple[Any, ...]:
        return torch.randn(len(_cells()), channels), _cells(), torch.randn(3, 3, 3, channels, outputs) / channels

    flops = _flops if function is submanifold_conv3d else None
    return Workload(function, f"74k sites, {channels}→{outputs}", make, peers, headline=headline, flops=flops)


WORKLOADS = [
    _workload(submanifold_conv3d, 32, 32, _spconv("SubMConv3d"), headline=True),
    _workload(submanifold_conv3d, 5, 16, _spconv("SubMConv3d")),
    _workload(submanifold_conv3d, 128, 128, _spconv("SubMConv3d")),
    _workload(sparse_conv3d, 32, 64, _spconv("SparseConv3d", 2, 1)),
    _workload(sparse_inverse_conv3d, 32, 32),
    _workload(sparse_max_pool3d, 32, 32),
]
