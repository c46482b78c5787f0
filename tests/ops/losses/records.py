import math

import torch

from driveops.ops.losses import samples
from driveops.ops.losses.samples import heatmap, rows
from tests.ops.record import Record

RECORDS = [
    Record.of(
        samples.SIGMOID_FOCAL_LOSS,
        large=lambda: rows(20_001, 7),
        typical=lambda: [rows(900, 10), rows(900, 80, weighted=True, reduction="none")],
        sized=rows,
        budget=(2, 0),
        backward_launches=1,
        empties=[lambda: rows(0), lambda: rows(3, 0), lambda: rows(0, reduction="none")],
        bad=[
            ({"target": torch.full((5,), 4)}, ValueError, "target must be at most C = 3"),
            ({"target": torch.zeros(5)}, TypeError, "target must have dtype"),
            ({"weight": torch.ones(5)}, ValueError, "weight must have shape"),
            ({"alpha": -1}, ValueError, "alpha must be from 0 to 1"),
            ({"gamma": math.nan}, ValueError, "gamma must be from 0"),
            ({"reduction": None}, ValueError, "reduction must be one of"),
        ],
    ),
    Record.of(
        samples.GAUSSIAN_FOCAL_LOSS,
        large=lambda: heatmap(2, 3, 151, 149),
        typical=lambda: [heatmap(2, 10, 32, 32)],
        sized=lambda size: heatmap(size, 4),
        budget=(2, 0),
        backward_launches=1,
        empties=[lambda: heatmap(0, 3), lambda: heatmap(2, 0, reduction="none")],
        bad=[
            ({"target": torch.ones(2, 3, 1)}, ValueError, "target must have shape of input"),
            ({"beta": -1}, ValueError, "beta must be from 0"),
        ],
    ),
]
