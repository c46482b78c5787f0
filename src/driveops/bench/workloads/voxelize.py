from collections.abc import Callable
from typing import Any

from torch import Tensor

from driveops.bench import scene, stock
from driveops.bench.workload import Function, Peer, Workload, plain
from driveops.ops.voxelize.hard import hard_voxelize, voxel_means
from driveops.ops.voxelize.op import dynamic_voxelize


def _mmcv(*_: Any) -> Function:
    from mmcv.ops import voxelization

    return lambda points, voxel_size, point_range: voxelization(points, voxel_size, point_range, -1, -1)


def _mmcv_hard(*_: Any) -> Function:
    from mmcv.ops import voxelization

    return voxelization


def _spconv_hard(points: Tensor, voxel_size: Any, point_range: Any, max_points: int, max_voxels: int) -> Function:
    from spconv.pytorch.utils import PointToVoxel

    voxelize = PointToVoxel(voxel_size, point_range, points.shape[1], max_voxels, max_points)
    return lambda points, *_: voxelize(points)


def _through_hard_voxels(*arguments: Any) -> Tensor:
    points, _, counts = hard_voxelize(*arguments)
    return points.sum(dim=1) / counts[:, None]


def _workload(case: str, points: Callable[[], Tensor], headline: bool = False) -> Workload:
    # mmcv's cells come in (z, y, x) order, and reversing them would add to its time.
    peers = (plain("eager", stock.dynamic_voxelize), Peer("mmcv", _mmcv, cpu_f32_only=True, checked=False))
    return Workload(
        dynamic_voxelize,
        case,
        lambda: (points(), *scene.NUSCENES_GRID),
        peers,
        ("forward",),
        headline,
        coordinates=(0,),
        changing=(0,),
    )


WORKLOADS = [
    _workload("ten sweeps", scene.sweeps, headline=True),
    _workload("one sweep", lambda: scene.sweeps(1)),
    _workload("tiny", lambda: scene.sweeps(1)[:16]),
    Workload(
        hard_voxelize,
        "ten sweeps, 10 a voxel",
        lambda: (scene.sweeps(), *scene.NUSCENES_GRID, 10, 160_000),
        (
            Peer("mmcv", _mmcv_hard, cpu_f32_only=True),
            Peer("spconv", _spconv_hard, cpu_f32_only=True, uses_torch=False),
        ),
        ("forward",),
        headline=True,
        coordinates=(0,),
        changing=(0,),
    ),
    Workload(
        voxel_means,
        "ten sweeps, 10 a voxel",
        lambda: (scene.sweeps(), *scene.NUSCENES_GRID, 10, 160_000),
        (plain("our hard voxels, summed", _through_hard_voxels),),
        ("forward",),
        coordinates=(0,),
        changing=(0,),
    ),
]
