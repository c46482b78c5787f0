from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene, stock
from driveops.bench.workload import Function, Peer, SmallCall, Workload, plain
from driveops.ops.voxelize.op import dynamic_voxelize

_GRID = ((0.075, 0.075, 0.2), (-54, -54, -5, 54, 54, 3))


def _mmcv(*_: Any) -> Function:
    from mmcv.ops import voxelization

    return lambda points, voxel_size, point_range: voxelization(points, voxel_size, point_range, -1, -1)


def _workload(case: str, points: Callable[[], Tensor], headline: bool = False) -> Workload:
    # mmcv's cells come in (z, y, x) order, and reversing them would add to its time.
    peers = (plain("eager", stock.dynamic_voxelize), Peer("mmcv", _mmcv, cpu_f32_only=True, checked=False))
    return Workload(dynamic_voxelize, case, lambda: (points(), *_GRID), peers, ("forward",), headline, coordinates=(0,))


WORKLOADS = [
    _workload("ten sweeps", scene.sweeps, headline=True),
    _workload("one sweep", lambda: scene.sweeps(1)),
    _workload("tiny", lambda: scene.sweeps(1)[:16]),
]


def small_calls(dtype: torch.dtype) -> Iterator[SmallCall]:
    yield dynamic_voxelize, (torch.ones(2, 4, dtype=dtype), *_GRID)
