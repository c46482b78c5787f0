import torch

from driveops.core.catalogue import Entry
from driveops.core.operator import OPERATORS
from driveops.ops.boxes import samples
from driveops.ops.boxes.samples import (
    aligned,
    boxes,
    detections,
    more_columns,
    outline_pairs,
    outlines,
    pairs,
    pairs_with_margin,
    scene,
    sorted_detections,
)
from tests.ops.record import Record

FAR_APART = 1e4  # Boxes so spread take the interpreter little time.


class AdaptersRecord(Record):
    """Of an operator that only the adapters call, so that the catalogue lacks it. It is for the GPU's tests."""

    is_public = False

    @property
    def entry(self):
        return Entry(self.function, OPERATORS[self.name], helpers=())


def with_velocities(arguments):
    return arguments | {"a": torch.nn.functional.pad(arguments["a"], (0, 2))}


def overlap(operator, by_partner):
    make = aligned if by_partner else more_columns
    return Record.of(
        operator,
        large=lambda: aligned(9001) if by_partner else pairs(400, 301, spread=10),
        typical=lambda: (
            [with_velocities(make(50)) if by_partner else make(50)] * (operator is not samples.BOX_OVERLAP_BEV)
        ),
        sized=lambda size: make(size, spread=FAR_APART),
        budget=(1, 0) if by_partner else (3, 0),
        backward_launches=1 if by_partner else 6,
        empties=[lambda: pairs(0, 3), lambda: pairs(3, 0), lambda: aligned(2, 0)],
        bad=[
            ({"a": torch.ones(2, 6)}, ValueError, r"a must have shape \(., 7\)"),
            ({"b": boxes(3), "aligned": True}, ValueError, "b must have shape with the leading axes of a"),
            ({"b": boxes(2).double()}, TypeError, "b must have dtype"),
        ],
        any_rank=("a",) if by_partner else (),
    )


def inside(operator):
    return Record.of(
        operator,
        large=lambda: scene(9000, 40),
        typical=lambda: [scene(100, 40)] * (operator is samples.POINTS_IN_BOXES),
        sized=lambda size: scene(size, size, 2),
        budget=(2, 0),
        empties=[lambda: scene(0, 3), lambda: scene(4, 0), lambda: scene(4, 3, 0)],
        bad=[
            ({"boxes": boxes(3, flat=True)}, ValueError, r"boxes must have shape \(M, 7\)"),
            ({"points": torch.ones(2, 5, 3), "boxes": boxes(3, 2)}, ValueError, "boxes must have shape"),
            ({"points": torch.ones(5, 2)}, ValueError, "points must have shape"),
        ],
    )


RECORDS = [
    overlap(samples.BOX_OVERLAP_BEV, by_partner=False),
    overlap(samples.BOX_IOU_BEV, by_partner=False),
    overlap(samples.BOX_IOU_3D, by_partner=True),
    Record.of(
        samples.NMS_BEV,
        large=lambda: detections(1500, spread=20),
        typical=lambda: [detections(50, classes=3)],
        sized=lambda size: detections(size, classes=3, spread=FAR_APART),
        budget=(6, 1),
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
    AdaptersRecord.of(
        samples.NMS_WITH_MARGIN,
        large=lambda: sorted_detections(300),
        typical=lambda: [sorted_detections(4)],
        sized=lambda size: sorted_detections(size, spread=FAR_APART),
        cpu_cases=("crowded",),
        budget=(4, 1),
        empties=[lambda: sorted_detections(0)],
        bad=[({"margin": -1.0}, ValueError, "margin must be")],
        data_dependent=True,
        planned=False,
    ),
    AdaptersRecord.of(
        samples.OVERLAP_WITH_MARGIN,
        large=lambda: pairs_with_margin(100, 101),
        typical=lambda: [pairs_with_margin(5, 7)],
        sized=lambda size: pairs_with_margin(size, min(size, 16), spread=FAR_APART),
        budget=(3, 0),
        empties=[lambda: pairs_with_margin(0, 3), lambda: pairs_with_margin(3, 0)],
        bad=[({"margin": -1.0}, ValueError, "margin must be")],
        planned=False,
    ),
    inside(samples.POINTS_IN_BOXES),
    inside(samples.POINTS_IN_BOXES_MASK),
    Record.of(
        samples.QUADRILATERAL_IOU,
        large=lambda: outline_pairs(300, 251, spread=10),
        typical=lambda: [outline_pairs(5, 7)],
        sized=lambda size: outline_pairs(size, min(size, 2), spread=FAR_APART),
        budget=(1, 0),
        empties=[
            lambda: outline_pairs(0, 3),
            lambda: outline_pairs(3, 0),
            lambda: outline_pairs(0, 0) | {"aligned": True},
        ],
        bad=[
            ({"a": torch.ones(2, 8)}, ValueError, r"a must have shape \(N, 4, 2\)"),
            ({"b": torch.ones(2, 2, 4)}, ValueError, "b must have shape"),
            ({"aligned": True}, ValueError, "b must have shape with the leading axes of a"),
            ({"b": outlines(2).double()}, TypeError, "b must have dtype"),
        ],
    ),
]
