import torch

import driveops
from tests.ops.record import Record


def boxes(*shape, spread=2.0, flat=False):
    centres = spread * torch.randn(*shape, 3) * torch.tensor([1, 1, 0.1])
    made = torch.cat((centres, 1 + 3 * torch.rand(*shape, 3), 4 * torch.randn(*shape, 1)), dim=-1)
    return made[..., [0, 1, 3, 4, 6]] if flat else made


def pairs(rows, columns, **options):
    return {"a": boxes(rows, **options), "b": boxes(columns, **options)}


def aligned(*shape, **options):
    return {"a": boxes(*shape, **options), "b": boxes(*shape, **options), "aligned": True}


def overlap(function, flat, by_partner):
    """Between them, the three functions' records cover both operators."""
    make = (lambda count, **options: aligned(count, **options)) if by_partner else lambda n, **o: pairs(n, n + 2, **o)
    return Record(
        function,
        small=lambda size: make(size, spread=0.5),
        cases={
            "first": lambda: make(21),
            "pairwise": lambda: pairs(9, 35, flat=flat),
            "aligned": lambda: aligned(3, 13, flat=flat),
        },
        large=lambda: aligned(9001) if by_partner else pairs(400, 301, spread=10),
        typical=lambda: [make(50)] * (function is not driveops.box_overlap_bev),
        empties=[lambda: pairs(0, 3), lambda: pairs(3, 0), lambda: aligned(2, 0)],
        bad=[
            ({"a": torch.ones(2, 6)}, ValueError, r"a must have shape \(., 7\)"),
            ({"b": boxes(3), "aligned": True}, ValueError, "b must have shape with the leading axes of a"),
            ({"b": boxes(2).double()}, TypeError, "b must have dtype"),
        ],
        differentiable=("a", "b"),
        any_rank=("a",) if by_partner else (),
    )


def detections(count, classes=0, **options):
    labels = torch.randint(classes, (count,)) if classes else None
    return {"boxes": boxes(count, **options), "scores": torch.rand(count), "iou_threshold": 0.2, "labels": labels}


def scene(points, count, *batch):
    return {"points": torch.randn(*batch, points, 4), "boxes": boxes(*batch, count)}


def inside(function):
    return Record(
        function,
        small=lambda size: scene(5 * size, size),
        cases={"one scan": lambda: scene(70, 19), "batch": lambda: scene(33, 5, 3)},
        large=lambda: scene(9000, 40),
        typical=lambda: [scene(100, 40)] * (function is driveops.points_in_boxes),
        empties=[lambda: scene(0, 3), lambda: scene(4, 0), lambda: scene(4, 3, 0)],
        bad=[
            ({"boxes": boxes(3, flat=True)}, ValueError, r"boxes must have shape \(M, 7\)"),
            ({"points": torch.ones(2, 5, 3), "boxes": boxes(3, 2)}, ValueError, "boxes must have shape"),
            ({"points": torch.ones(5, 2)}, ValueError, "points must have shape"),
        ],
    )


RECORDS = [
    overlap(driveops.box_overlap_bev, flat=True, by_partner=False),
    overlap(driveops.box_iou_bev, flat=True, by_partner=False),
    overlap(driveops.box_iou_3d, flat=False, by_partner=True),
    Record(
        driveops.nms_bev,
        small=lambda size: detections(5 * size, classes=2),
        cases={
            "by class": lambda: detections(75, classes=3),
            "five columns": lambda: detections(40, flat=True),
            "axis-aligned": lambda: detections(40) | {"rotated": False},
        },
        large=lambda: detections(1500, spread=20),
        typical=lambda: [detections(50, classes=3)],
        empties=[lambda: detections(0), lambda: detections(0, classes=2)],
        bad=[
            *[
                ({"iou_threshold": value}, ValueError, "iou_threshold must be from 0 to 1")
                for value in (-1, 2, torch.nan)
            ],
            ({"iou_threshold": "high"}, TypeError, "iou_threshold"),
            ({"scores": torch.ones(3)}, ValueError, "scores must have shape"),
        ],
        data_dependent=True,
        planned=False,
    ),
    inside(driveops.points_in_boxes),
    inside(driveops.points_in_boxes_mask),
]
