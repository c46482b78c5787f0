"""Overlaps, NMS, points in boxes and RoI pooling."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.bench import scene
from driveops.bench.workload import Function, Workload
from driveops.bench.workloads.adapters.row import empty, row, zeros
from driveops.bench.workloads.boxes import cars, proposals
from driveops.compat.mmcv import ext_boxes
from driveops.compat.mx_driving import boxes as mx
from driveops.compat.pcdet import ext_iou3d, ext_roiaware, ext_roipoint
from driveops.ops._shared.boxes.table import FOOTPRINT

_THRESHOLD = 0.8
_GRID, _SLOTS = 14, 128  # Part-A2's cells along a side of a box, and one more than the points in each.
_SAMPLES = 512


def _two_sets(columns: Any = slice(None)) -> tuple[Tensor, Tensor]:
    return cars(2000)[:, columns], cars(500)[:, columns]


def _proposals(columns: Any = slice(None)) -> tuple[Tensor, Tensor]:
    """The best first."""
    return proposals()[:, columns], torch.rand(9000).sort(descending=True).values


def _scan() -> tuple[Tensor, Tensor]:
    return scene.sweeps(3)[None, :, :3].contiguous(), cars(60)[None]


def _rois(batch: int, channels: int) -> tuple[Tensor, ...]:
    """128 car-sized boxes a scan, each round one of its points."""
    points = scene.clouds(batch, 16_384)
    boxes = cars(batch * 128).view(batch, 128, 7)
    boxes[..., :3] = points[:, :128]
    return torch.randn(batch, 16_384, channels), points, boxes


def _table(entry_point: Function, *options: Any) -> Function:
    def measure(a: Tensor, b: Tensor) -> Tensor:
        output = empty(a, (len(a), len(b)))
        entry_point(a, b, output, *options)
        return output

    return measure


def _mmcv_nms3d(boxes: Tensor, _: Tensor) -> Tensor:
    keep = empty(boxes, (len(boxes),), torch.int64)
    total = empty(boxes, (), torch.int64)
    ext_boxes.iou3d_nms3d_forward(boxes, keep, total, _THRESHOLD)
    return keep[: int(total)]


def _pcdet_nms(boxes: Tensor, _: Tensor) -> Tensor:
    keep = torch.empty(len(boxes), dtype=torch.int64)
    return keep[: ext_iou3d.nms_gpu(boxes, keep, _THRESHOLD)]


def _in_boxes(entry_point: Function, every_box: bool = False) -> Function:
    def find(points: Tensor, boxes: Tensor) -> Tensor:
        output = empty(points, (*points.shape[:2], *boxes.shape[1 : 1 + every_box]), torch.int32)
        entry_point(boxes, points, output)
        return output

    return find


def _first_points(entry_point: Function) -> Function:
    def pool(features: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
        pooled = empty(points, (*boxes.shape[:2], _SAMPLES, 3 + features.shape[2]))
        entry_point(points, boxes, features, pooled, empty(points, boxes.shape[:2], torch.int32))
        return pooled

    return pool


class _PartAware(torch.autograd.Function):
    """As OpenPCDet wraps it, with three zeroed grids."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
        cells = (len(boxes), _GRID, _GRID, _GRID)
        pooled = zeros(features, (*cells, features.shape[1]))
        argmax = zeros(pooled, dtype=torch.int32)
        members = zeros(features, (*cells, _SLOTS), torch.int32)
        ext_roiaware.forward(boxes, points, features, argmax, members, pooled, 0)
        ctx.save_for_backward(members, argmax, features)
        return pooled

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        members, argmax, features = ctx.saved_tensors
        found = zeros(features)
        ext_roiaware.backward(members, argmax, grads[0], found, 0)
        return found, None, None


def _part_aware_module(features: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
    """As OpenPCDet's module runs under the adapter."""
    if features.is_cpu:
        return ext_roiaware.pool(boxes, points, features, _GRID, _SLOTS, 0)
    return _PartAware.apply(features, points, boxes)


def _native_nms(boxes: Tensor, scores: Tensor) -> Tensor:
    return driveops.nms_bev(boxes, scores, _THRESHOLD)


def _native_first_points(features: Tensor, points: Tensor, boxes: Tensor) -> Any:
    return driveops.roi_point_pool3d(points, features, boxes, _SAMPLES)


def _native_grids(features: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
    return driveops.roi_aware_pool3d(points, features, boxes, _GRID, "max", _SLOTS - 1)


def _row(name: str, case: str, make: Any, adapter: Function, native: Function, **options: Any) -> Workload:
    """Margins and floors move the libraries' results."""
    options.setdefault("checked", False)
    return row(name, case, make, adapter, native, coordinates=(0, 1, 2), **options)


def _nms_row(name: str, adapter: Function, columns: Any = slice(None)) -> Workload:
    return _row(name, "9000 clustered", lambda: _proposals(columns), adapter, _native_nms, changing=(0, 1))


def _pairs_row(name: str, adapter: Function, native: Function, columns: Any = slice(None), **options: Any) -> Workload:
    return _row(name, "2000 × 500 scattered", lambda: _two_sets(columns), adapter, native, changing=(0,), **options)


def _one_scan() -> tuple[Tensor, ...]:
    return tuple(each[0] for each in _rois(1, 16))


_SCAN = "three sweeps, 60 boxes"

WORKLOADS = [
    _pairs_row(
        "mmcv.box_iou_rotated",
        _table(ext_boxes.box_iou_rotated, 0, False),
        driveops.box_iou_bev,
        FOOTPRINT,
        checked=True,
    ),
    _pairs_row(
        "mmcv.iou3d_boxes_overlap_bev", _table(ext_boxes.iou3d_boxes_overlap_bev_forward), driveops.box_overlap_bev
    ),
    _pairs_row("pcdet.boxes_iou_bev", _table(ext_iou3d.boxes_iou_bev_gpu), driveops.box_iou_bev),
    _pairs_row("mx_driving.boxes_iou_bev", mx.boxes_iou_bev, driveops.box_iou_bev, checked=True),
    _nms_row(
        "mmcv.nms_rotated",
        lambda boxes, scores: ext_boxes.nms_rotated(boxes, scores, scores, boxes, scores, _THRESHOLD, False),
        FOOTPRINT,
    ),
    _nms_row("mmcv.iou3d_nms3d", _mmcv_nms3d),
    _nms_row("pcdet.nms", _pcdet_nms),
    _nms_row("mx_driving.nms3d", lambda boxes, scores: mx.nms3d(boxes, scores, _THRESHOLD)),
    _row(
        "mmcv.points_in_boxes_part",
        _SCAN,
        _scan,
        _in_boxes(ext_boxes.points_in_boxes_part_forward),
        driveops.points_in_boxes,
    ),
    _row(
        "mmcv.points_in_boxes_all",
        _SCAN,
        _scan,
        _in_boxes(ext_boxes.points_in_boxes_all_forward, every_box=True),
        driveops.points_in_boxes_mask,
    ),
    _row("pcdet.points_in_boxes", _SCAN, _scan, _in_boxes(ext_roiaware.points_in_boxes_gpu), driveops.points_in_boxes),
    _row(
        "mmcv.roipoint_pool3d",
        "PointRCNN",
        lambda: _rois(2, 130),
        _first_points(ext_boxes.roipoint_pool3d_forward),
        _native_first_points,
    ),
    _row(
        "pcdet.roipoint_pool3d",
        "PointRCNN",
        lambda: _rois(2, 130),
        _first_points(ext_roipoint.forward),
        _native_first_points,
    ),
    _row(
        "pcdet.roiaware_pool3d",
        "Part-A2",
        _one_scan,
        lambda a, b, c: _PartAware.apply(a, b, c),
        _native_grids,
        trains=True,
    ),
    _row(
        "pcdet.RoIAwarePool3d",
        "Part-A2",
        _one_scan,
        _part_aware_module,
        _native_grids,
        trains=True,
    ),
    _row(
        "mx_driving.roiaware_pool3d",
        "Part-A2",
        _one_scan,
        lambda features, points, boxes: mx.roiaware_pool3d(boxes, points, features, _GRID, _SLOTS, 0),
        _native_grids,
    ),
]
