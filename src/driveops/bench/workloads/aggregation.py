import math
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene, stock
from driveops.bench.workload import Pass, Workload, plain
from driveops.data.frame import box_points
from driveops.ops.aggregation.op import deformable_aggregation, flatten_feature_maps

_LEVELS = ((64, 176), (32, 88), (16, 44), (8, 22))
_KEY_POINTS, _REACH = 13, 50.0


def _locations(batch: int, anchors: int) -> Tensor:
    """Key points of car-sized anchors that are spread evenly over a disc, as the rig's cameras see them."""
    count = batch * anchors
    distance, bearing, yaw = _REACH * torch.rand(count).sqrt(), *(2 * math.pi * torch.rand(2, count))
    centres = torch.stack((distance * bearing.cos(), distance * bearing.sin(), torch.full((count,), -1.0)), dim=1)
    boxes = torch.cat((centres, torch.tensor([4.5, 1.9, 1.7]).expand(count, 3), yaw[:, None]), dim=1)
    points = box_points(boxes, torch.rand(count, _KEY_POINTS, 3) - 0.5).unflatten(0, (batch, anchors))
    return torch.stack([camera.project(points) for camera in scene.frame().cameras], dim=3)


def _bytes_read(features: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> int:
    """Only the feature rows that some sample touches, which are those that get a gradient."""
    probe = features.new_zeros((*features.shape[:2], 1), dtype=locations.dtype, requires_grad=True)
    ones = torch.ones_like(weights[..., :1], dtype=locations.dtype)
    (touched,) = torch.autograd.grad(deformable_aggregation(probe, shapes, starts, locations, ones).sum(), probe)
    return int(touched.count_nonzero()) * features[0, 0].nbytes + locations.nbytes + weights.nbytes


def _workload(
    case: str,
    batch: int = 1,
    channels: int = 256,
    groups: int = 8,
    anchors: int = 900,
    passes: tuple[Pass, ...] = ("forward", "train"),
    headline: bool = False,
) -> Workload:
    def make() -> tuple[Any, ...]:
        locations = _locations(batch, anchors)
        cameras = locations.shape[3]
        levels = [torch.randn(batch, cameras, channels, *size) for size in _LEVELS]
        weights = torch.randn(batch, anchors, _KEY_POINTS * cameras * len(_LEVELS), groups).softmax(dim=2)
        return *flatten_feature_maps(levels), locations, weights.view(*locations.shape[:4], len(_LEVELS), groups)

    peers = (plain("grid_sample", stock.deformable_aggregation),)
    return Workload(deformable_aggregation, case, make, peers, passes, headline, (3, 4), bytes_read=_bytes_read)


WORKLOADS = [
    _workload("Sparse4D v3", headline=True),
    _workload("batch 6", batch=6),
    _workload("3 channels", channels=3, groups=1),
    _workload("100 channels", channels=100, groups=4),
    _workload("one anchor", channels=16, groups=1, anchors=1, passes=("forward",)),
]
