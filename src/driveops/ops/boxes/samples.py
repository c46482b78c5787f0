from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.ops._shared.boxes.table import FOOTPRINT
from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.boxes.margin import nms as margin_nms
from driveops.ops.boxes.margin.overlap import overlap_with_margin
from driveops.ops.boxes.nms import nms_bev
from driveops.ops.boxes.overlap import box_iou_3d, box_iou_bev, box_overlap_bev
from driveops.ops.boxes.points import points_in_boxes, points_in_boxes_mask
from driveops.ops.boxes.quadrilaterals.op import quadrilateral_iou


def boxes(*shape: int, spread: float = 2.0, flat: bool = False) -> Tensor:
    """(…, 7), or with `flat` (…, 5)."""
    centres = spread * torch.randn(*shape, 3) * torch.tensor([1, 1, 0.1])
    made = torch.cat((centres, 1 + 3 * torch.rand(*shape, 3), 4 * torch.randn(*shape, 1)), dim=-1)
    return made[..., FOOTPRINT] if flat else made


def pairs(rows: int, columns: int, **options: Any) -> Arguments:
    return {"a": boxes(rows, **options), "b": boxes(columns, **options)}


def more_columns(rows: int, **options: Any) -> Arguments:
    return pairs(rows, rows + 2, **options)


def aligned(*shape: int, **options: Any) -> Arguments:
    return {"a": boxes(*shape, **options), "b": boxes(*shape, **options), "aligned": True}


def detections(count: int, classes: int = 0, **options: Any) -> Arguments:
    labels = torch.randint(classes, (count,)) if classes else None
    return {"boxes": boxes(count, **options), "scores": torch.rand(count), "iou_threshold": 0.2, "labels": labels}


def scene(points: int, count: int, *batch: int) -> Arguments:
    return {"points": torch.randn(*batch, points, 4), "boxes": boxes(*batch, count)}


def outlines(*shape: int, spread: float = 1.0) -> Tensor:
    """(…, 4, 2) shaken squares, of which some are concave or cross themselves."""
    square = torch.tensor([[1.0, 1], [-1, 1], [-1, -1], [1, -1]])
    mirrors = 2 * torch.randint(2, (*shape, 1, 2)) - 1
    return (square + 0.7 * torch.randn(*shape, 4, 2)) * mirrors + spread * torch.randn(*shape, 1, 2)


def outline_pairs(rows: int, columns: int, **options: Any) -> Arguments:
    return {"a": outlines(rows, **options), "b": outlines(columns, **options)}


def nms_with_margin(boxes: Tensor, iou_threshold: float, margin: float) -> Tensor:
    """As the adapters call it: in f32, whatever the boxes came in."""
    return margin_nms.nms_with_margin(boxes.float(), iou_threshold, margin)


def sorted_detections(count: int, **options: Any) -> Arguments:
    return {"boxes": boxes(count, flat=True, **options), "iou_threshold": 0.2, "margin": 0.01}


def pairs_with_margin(rows: int, columns: int, **options: Any) -> Arguments:
    return pairs(rows, columns, flat=True, **options) | {"margin": 0.25}


def _overlap(function: Callable[..., Tensor], make: Callable[..., Arguments], flat: bool) -> Samples:
    """Between them, the three functions' small samples cover both operators, the pairwise and the aligned one."""
    return Samples(
        function,
        small=lambda size: make(size, spread=0.5),
        cases={
            "first": lambda: make(21),
            "pairwise": lambda: pairs(9, 35, flat=flat),
            "aligned": lambda: aligned(3, 13, flat=flat),
        },
        differentiable=("a", "b"),
    )


def _inside(function: Callable[..., Tensor]) -> Samples:
    return Samples(
        function,
        small=lambda size: scene(5 * size, size),
        cases={"one scan": lambda: scene(70, 19), "batch": lambda: scene(33, 5, 3)},
    )


BOX_OVERLAP_BEV = _overlap(box_overlap_bev, more_columns, flat=True)
BOX_IOU_BEV = _overlap(box_iou_bev, more_columns, flat=True)
BOX_IOU_3D = _overlap(box_iou_3d, aligned, flat=False)
NMS_BEV = Samples(
    nms_bev,
    small=lambda size: detections(5 * size, classes=2),
    cases={
        "by class": lambda: detections(75, classes=3),
        "few": lambda: detections(9, classes=2),
        "five columns": lambda: detections(40, flat=True),
        "axis-aligned": lambda: detections(40) | {"rotated": False},
    },
)
NMS_WITH_MARGIN = Samples(
    nms_with_margin,
    small=lambda size: sorted_detections(5 * size),
    cases={"few": lambda: sorted_detections(8), "crowded": lambda: sorted_detections(75)},
)
OVERLAP_WITH_MARGIN = Samples(
    overlap_with_margin,
    small=lambda size: pairs_with_margin(size, size + 2),
    cases={"crowded": lambda: pairs_with_margin(4, 35)},
)
POINTS_IN_BOXES = _inside(points_in_boxes)
POINTS_IN_BOXES_MASK = _inside(points_in_boxes_mask)
QUADRILATERAL_IOU = Samples(
    quadrilateral_iou,
    small=lambda size: outline_pairs(size, size + 2),
    cases={
        "pairwise": lambda: outline_pairs(5, 19, spread=2),
        "aligned": lambda: {"a": outlines(3, 13).round(), "b": outlines(3, 13).round(), "aligned": True},
    },
)
SAMPLES = [
    BOX_OVERLAP_BEV,
    BOX_IOU_BEV,
    BOX_IOU_3D,
    NMS_BEV,
    NMS_WITH_MARGIN,
    OVERLAP_WITH_MARGIN,
    POINTS_IN_BOXES,
    POINTS_IN_BOXES_MASK,
    QUADRILATERAL_IOU,
]
