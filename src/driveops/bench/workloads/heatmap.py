import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from driveops.bench import scene
from driveops.bench.workload import Function, Peer, Workload, by_reference, plain
from driveops.ops.heatmap import decode_heatmap, heatmap_targets

# CenterPoint on nuScenes.
VOXEL_SIZE, POINT_RANGE = scene.NUSCENES_GRID
GRID_SIZE = (180, 180)
_STRIDE = 8
_CLASSES = 10


def objects(scans: int = 4, count: int = 40) -> tuple[Tensor, Tensor]:
    """Boxes with velocities, from pedestrians to buses; and their labels."""
    low = torch.tensor([-53, -53, -1.5, 0.6, 0.6, 1.2, -math.pi, -5, -5])
    span = torch.tensor([106, 106, 1, 9, 2, 2, 2 * math.pi, 10, 10])
    return low + span * torch.rand(scans, count, 9), torch.randint(_CLASSES, (scans, count))


def mmdet3d_targets(*_: Any) -> Function:
    """`CenterHead`'s own method, with one task for all the classes."""
    from mmdet3d.models.dense_heads import CenterHead
    from mmdet3d.structures import LiDARInstance3DBoxes

    settings = {
        "grid_size": [_STRIDE * side for side in GRID_SIZE],
        "voxel_size": VOXEL_SIZE,
        "point_cloud_range": POINT_RANGE,
        "out_size_factor": _STRIDE,
        "max_objs": 500,
        "dense_reg": 1,
        "gaussian_overlap": 0.1,
        "min_radius": 2,
    }
    head = SimpleNamespace(train_cfg=settings, class_names=[range(_CLASSES)], task_heads=[None], norm_bbox=True)

    def of_scan(boxes: Tensor, labels: Tensor) -> Tensor:
        truth = SimpleNamespace(bboxes_3d=LiDARInstance3DBoxes(boxes, 9, origin=(0.5, 0.5, 0.5)), labels_3d=labels)
        return CenterHead.get_targets_single(head, truth)[0][0]

    return lambda boxes, labels, *_: torch.stack(list(map(of_scan, boxes, labels)))


def _eager_decoding(heatmap: Tensor, codes: Tensor, point_range: Any, count: int) -> Tensor:
    height, width = heatmap.shape[2:]
    peaks = heatmap.where(heatmap == functional.max_pool2d(heatmap, 3, 1, 1), -torch.inf)
    cells = peaks.flatten(1).topk(count).indices % (height * width)
    chosen = codes.flatten(2).mT.take_along_dim(cells[..., None], dim=1)
    x = (cells % width + chosen[..., 0]) * ((point_range[3] - point_range[0]) / width) + point_range[0]
    y = (cells // width + chosen[..., 1]) * ((point_range[4] - point_range[1]) / height) + point_range[1]
    yaw = torch.atan2(chosen[..., 6:7], chosen[..., 7:8])
    return torch.cat(
        (torch.stack((x, y, chosen[..., 2]), dim=-1), chosen[..., 3:6].exp(), yaw, chosen[..., 8:]), dim=-1
    )


def _predictions() -> tuple[Any, ...]:
    """The objects' Gaussians, above noise."""
    heat = heatmap_targets(*objects(), _CLASSES, GRID_SIZE, POINT_RANGE).heatmap
    return 8 * heat + torch.randn_like(heat) / 2 - 6, torch.randn(len(heat), 10, *GRID_SIZE), POINT_RANGE, 500


WORKLOADS = [
    Workload(
        heatmap_targets,
        "CenterPoint, 4 × 40 boxes",
        lambda: (*objects(), _CLASSES, GRID_SIZE, POINT_RANGE),
        (Peer("mmdetection3d", mmdet3d_targets), by_reference(heatmap_targets)),
        ("forward",),
        headline=True,
        coordinates=(0,),
    ),
    # `topk` orders equal peaks as it likes.
    Workload(
        decode_heatmap,
        "CenterPoint, 500 of 4×10×180×180",
        _predictions,
        (plain("eager", _eager_decoding, checked=False),),
        ("forward",),
    ),
]
