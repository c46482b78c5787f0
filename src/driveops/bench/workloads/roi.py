import math
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Workload, by_reference
from driveops.ops.roi.op import roi_aware_pool3d, roi_point_pool3d


def _proposals(batch: int, channels: int) -> tuple[Tensor, ...]:
    """128 car-sized boxes a scan, each round one of its points."""
    points, sizes = scene.clouds(batch, 16_384), torch.tensor([3.9, 1.6, 1.56]).expand(batch, 128, 3)
    boxes = torch.cat((points[:, :128], sizes, math.pi * torch.rand(batch, 128, 1)), dim=2)
    return points, torch.randn(batch, 16_384, channels), boxes


def _workload(function: Any, case: str, batch: int, channels: int, *rest: Any) -> Workload:
    peers = (by_reference(function),)
    return Workload(function, case, lambda: (*_proposals(batch, channels), *rest), peers, coordinates=(0, 2))


WORKLOADS = [
    _workload(roi_aware_pool3d, "Part-A2", 1, 16, 14, "max", 127),
    _workload(roi_point_pool3d, "PointRCNN", 2, 130, 512),
]
