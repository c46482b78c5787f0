import functools
import math
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Function, Peer, Workload, by_reference, plain
from driveops.ops.roi.op import roi_aware_pool3d, roi_point_pool3d
from driveops.ops.roi.rotated.op import roi_align_rotated

_POINTS = 16_384  # Of a scan.
_BINS = 7
_SAMPLES = 2


def _proposals(batch: int, channels: int) -> tuple[Tensor, ...]:
    """128 car-sized boxes a scan, each round one of its points.

    The points and their features come as rows of `batch` each, so that cutting rows shortens every scan alike.
    """
    points = scene.clouds(batch, _POINTS)
    sizes = torch.tensor([3.9, 1.6, 1.56]).expand(batch, 128, 3)
    boxes = torch.cat((points[:, :128], sizes, math.pi * torch.rand(batch, 128, 1)), dim=2)
    return points.reshape(_POINTS, batch, -1), torch.randn(_POINTS, batch, channels), boxes


def _workload(function: Any, case: str, batch: int, channels: int, *options: Any) -> Workload:
    @functools.wraps(function)
    def pool(points: Tensor, features: Tensor, boxes: Tensor) -> Any:
        return function(points.view(batch, len(points), -1), features.view(batch, len(points), -1), boxes, *options)

    peers = (by_reference(pool),)
    return Workload(pool, case, lambda: _proposals(batch, channels), peers, coordinates=(0, 2), changing=(0, 1))


def _oriented_proposals(side: int, count: int) -> tuple[Tensor, Tensor]:
    """Two maps, and so many boxes on each. They are 4 to 32 pixels long, as on one level of a pyramid."""
    centres = 24 + (side - 48) * torch.rand(2, count, 2)  # No sample is at an edge, where libraries differ.
    boxes = torch.cat((centres, 4 + 28 * torch.rand(2, count, 2), math.pi * torch.rand(2, count, 1)), dim=2)
    return torch.randn(2, 256, side, side), boxes


@functools.wraps(roi_align_rotated)
def _align(features: Tensor, boxes: Tensor) -> Tensor:
    return roi_align_rotated(features, boxes, _BINS, samples=_SAMPLES)


def _grid_sample(features: Tensor, boxes: Tensor) -> Tensor:
    steps = (torch.arange(_BINS * _SAMPLES, device=boxes.device) + 0.5) / (_BINS * _SAMPLES) - 0.5
    x, y, dx, dy, yaw = boxes[..., None, None].unbind(2)
    along = dx * steps
    beside = dy * steps[:, None]
    grid = torch.stack((x + along * yaw.cos() - beside * yaw.sin(), y + along * yaw.sin() + beside * yaw.cos()), dim=-1)
    grid = (2 * grid / features.shape[-1] - 1).flatten(1, 2).to(features.dtype)
    sampled = torch.nn.functional.grid_sample(features, grid, align_corners=False)
    return torch.nn.functional.avg_pool2d(sampled, _SAMPLES).unflatten(2, (-1, _BINS)).transpose(1, 2)


def _mmcv_align(_: Tensor, boxes: Tensor) -> Function:
    from mmcv import ops

    images = torch.arange(len(boxes)).to(boxes)[:, None, None].expand(*boxes.shape[:2], 1)

    def align(features: Tensor, boxes: Tensor) -> Tensor:
        rois = torch.cat((images, boxes), dim=2).flatten(0, 1)
        return ops.roi_align_rotated(features, rois, _BINS, 1.0, _SAMPLES, True, True).unflatten(0, boxes.shape[:2])

    return align


WORKLOADS = [
    Workload(
        _align,
        "Oriented R-CNN",
        lambda: _oriented_proposals(256, 512),
        (Peer("mmcv", _mmcv_align, cpu_f32_only=True), plain("grid_sample", _grid_sample)),
        coordinates=(1,),
    ),
    _workload(roi_aware_pool3d, "Part-A2", 1, 16, 14, "max", 127),
    _workload(roi_point_pool3d, "PointRCNN", 2, 130, 512),
]
