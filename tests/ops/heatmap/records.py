import math

import torch

from driveops.ops.heatmap import samples
from driveops.ops.heatmap.samples import maps, objects
from tests.ops.record import Record

BAD_RANGES = [({"point_range": (0, 0, 0, 1, high, 1)}, ValueError, "point_range") for high in (0, math.nan, math.inf)]

RECORDS = [
    Record.of(
        samples.HEATMAP_TARGETS,
        large=lambda: objects(3, 40, grid_size=(200, 180)),
        typical=lambda: [objects(2, 50)],
        sized=lambda size: objects(min(size, 2), size),
        budget=(2, 0),
        empties=[lambda: objects(0, 3), lambda: objects(2, 0)],
        bad=[
            *BAD_RANGES,
            ({"boxes": torch.ones(2, 5, 6)}, ValueError, "boxes must have shape"),
            ({"boxes": [torch.ones(1, 7)]}, TypeError, "labels must be a list"),
            (
                {"boxes": [torch.ones(2, 7)], "labels": [torch.ones(1).long()]},
                ValueError,
                r"labels\[0\] must have shape",
            ),
            ({"boxes": [], "labels": []}, ValueError, "boxes and labels must hold as many scans"),
            ({"classes": 0}, ValueError, "classes must be from 1"),
            ({"grid_size": (2**20, 2**20)}, ValueError, "grid_size, with so many classes, asks for"),
            ({"min_overlap": 1.5}, ValueError, "min_overlap must be from 0 to 1"),
        ],
    ),
    Record.of(
        samples.DECODE_HEATMAP,
        large=lambda: maps(3, 4, 130, 131, count=300),
        typical=lambda: [maps(2, 10, 32, 32, count=100)],
        sized=lambda size: maps(min(size, 2), 1, size, 3),
        budget=(4, 0),
        empties=[
            lambda: maps(0, 2, 3, 3),
            lambda: maps(2, 0, 3, 3),
            lambda: maps(2, 2, 3, 0),
            lambda: maps(1, 1, 2, 2, count=0),
        ],
        bad=[
            *BAD_RANGES,
            ({"codes": torch.ones(2, 7, 4, 7)}, ValueError, "codes must have at least 8 channels"),
            ({"kernel_size": 2}, ValueError, "kernel_size must be odd"),
            ({"count": 2**31 - 1}, ValueError, "count asks for"),
        ],
    ),
]
