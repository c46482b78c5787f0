import functools
import math
from typing import Any

import torch
from torch import Tensor

from driveops.bench import scene
from driveops.bench.workload import Function, Peer, Workload, by_reference
from driveops.bench.workloads.small_calls import YARDSTICK
from driveops.data.frame import box_points
from driveops.ops._shared.boxes.table import FOOTPRINT
from driveops.ops.boxes import overlap
from driveops.ops.boxes.nms import nms_bev
from driveops.ops.boxes.points import points_in_boxes
from driveops.ops.boxes.quadrilaterals.op import quadrilateral_iou


def cars(count: int) -> Tensor:
    """Scattered over 100 m × 100 m."""
    low, span = torch.tensor([[-50, -50, -1.2, 3.8, 1.6, 1.4, -math.pi], [100, 100, 0.4, 1.2, 0.4, 0.4, 2 * math.pi]])
    return low + span * torch.rand(count, 7)


def _crowd() -> Tensor:
    """Twenty cars within 20 m × 20 m, so that some overlap."""
    return cars(20) * torch.tensor([0.2, 0.2, 1, 1, 1, 1, 1])


def _guesses(boxes: Tensor) -> Tensor:
    return boxes + torch.randn_like(boxes) * torch.tensor([0.2, 0.1, 0.05, 0.15, 0.05, 0.05, 0.04])


def proposals() -> Tensor:
    """Part-A2's first stage: 150 guesses at each of 60 objects."""
    return _guesses(cars(60).repeat(150, 1))


def _pairs() -> tuple[Tensor, Tensor]:
    labels = cars(4000)
    return _guesses(labels), labels


def _outlines(count: int) -> Tensor:
    """Rectangles, for which mmcv's rule is exact."""
    corners = torch.tensor([[1, 1, 0], [-1, 1, 0], [-1, -1, 0], [1, -1, 0]]) / 2
    return box_points(cars(count), corners)[..., :2].contiguous()


def _mmcv_quadrilaterals(*_: Any) -> Function:
    from mmcv.ops import box_iou_quadri

    return lambda a, b: box_iou_quadri(a.flatten(1), b.flatten(1))


def _mmcv_iou(*_: Any) -> Function:
    from mmcv.ops import box_iou_rotated

    return box_iou_rotated


def _mmcv_nms(*_: Any) -> Function:
    from mmcv.ops import nms_rotated

    return lambda *arguments: nms_rotated(*arguments)[1]


@functools.wraps(overlap.box_iou_3d)
def _aligned_iou(a: Tensor, b: Tensor) -> Tensor:
    return overlap.box_iou_3d(a, b, aligned=True)


WORKLOADS = [
    Workload(
        overlap.box_iou_bev,
        "2000 × 500 scattered",
        lambda: (cars(2000)[:, FOOTPRINT], cars(500)[:, FOOTPRINT]),
        (Peer("mmcv", _mmcv_iou, trains=False, cpu_f32_only=True),),
        ("forward",),
        headline=True,
        changing=(0,),
    ),
    Workload(_aligned_iou, "4000 aligned pairs", _pairs, (by_reference(_aligned_iou),)),
    Workload(
        quadrilateral_iou,
        "2000 × 100 scattered",
        lambda: (_outlines(2000), _outlines(100)),
        (Peer("mmcv", _mmcv_quadrilaterals, cpu_f32_only=True), by_reference(quadrilateral_iou)),
        ("forward",),
    ),
    Workload(
        nms_bev,
        "9000 clustered",
        lambda: (proposals()[:, FOOTPRINT], torch.rand(9000), 0.8),
        (Peer("mmcv", _mmcv_nms, cpu_f32_only=True),),
        ("forward",),
        headline=True,
        coordinates=(0, 1),
        changing=(0, 1),
    ),
    Workload(
        points_in_boxes,
        "one scan, 60 boxes",
        lambda: (scene.frame().points, cars(60)),
        (by_reference(points_in_boxes),),
        ("forward",),
        changing=(0,),
    ),
    Workload(overlap.box_iou_bev, "tiny, 20 × 20", lambda: (_crowd(), _crowd()), (YARDSTICK,), ("forward",)),
    Workload(nms_bev, "tiny, 20 boxes", lambda: (_crowd(), torch.rand(20), 0.5), (YARDSTICK,), ("forward",)),
    Workload(
        points_in_boxes, "tiny, 20 boxes", lambda: (5 * torch.randn(100, 4), _crowd()), (YARDSTICK,), ("forward",)
    ),
]
