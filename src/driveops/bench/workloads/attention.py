import itertools
from typing import Any

import torch
from torch import Tensor

from driveops.bench import stock
from driveops.bench.workload import Function, Peer, Workload, plain
from driveops.ops.attention.op import deformable_attention

_BEVFORMER = ((116, 200), (58, 100), (29, 50), (15, 25))


def _mmcv(*_: Any) -> Function:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as attend

    return lambda value, shapes, _, locations, weights: attend(value, shapes, locations, weights)


def _arguments(
    batch: int, queries: int, levels: tuple[tuple[int, int], ...], points: int, width: int
) -> tuple[Tensor, ...]:
    """Eight heads look about four pixels round a reference point. Those are scattered: the worst for a cache."""
    *starts, rows = itertools.accumulate((height * width for height, width in levels), initial=0)
    shapes, samples = torch.tensor(levels), (batch, queries, 8, len(levels), points)
    locations = torch.rand(batch, queries, 1, 1, 1, 2) + 4 * torch.randn(*samples, 2) / shapes.flip(1)[:, None]
    weights = torch.randn(samples).flatten(3).softmax(dim=3).view(samples)
    return torch.randn(batch, rows, 8, width), shapes, torch.tensor(starts), locations, weights


def _workload(case: str, *sizes: Any, headline: bool = False) -> Workload:
    peers = (plain("grid_sample", stock.deformable_attention), Peer("mmcv", _mmcv, cpu_f32_only=True))
    return Workload(
        deformable_attention, case, lambda: _arguments(*sizes), peers, headline=headline, coordinates=(3, 4)
    )


WORKLOADS = [
    _workload("BEVFormer cameras", 1, 9680, _BEVFORMER, 8, 32, headline=True),
    _workload("BEVFormer, one level", 2, 40_000, ((200, 200),), 4, 32),
    _workload("300 queries", 2, 300, _BEVFORMER, 4, 32),
    _workload("heads of 12", 1, 9680, _BEVFORMER, 4, 12),
]
