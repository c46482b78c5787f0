import torch

import driveops
from tests.ops.record import Record


def pair(x, y=None):
    return {"x": torch.randn(x), "y": torch.randn(x if y is None else y)}


RECORDS = [
    Record(
        driveops.add_relu,
        small=lambda size: pair((size, 5)),
        cases={
            "same shape": lambda: pair((3, 5, 7, 9)),
            "bias": lambda: pair((2, 19, 5, 7), (19, 1, 1)),
            "row": lambda: pair((300, 21), (21,)),
            "both broadcast": lambda: pair((3, 1, 40), (1, 7, 1)),
            "scalar": lambda: pair((3, 1500), ()),
        },
        large=lambda: pair((5, 33, 50, 41), (33, 1, 1)),
        typical=lambda: [pair((2, 64, 8, 8))],
        empties=[lambda: pair((0, 3)), lambda: pair((2, 0), (2, 1))],
        bad=[({"y": torch.ones(3, 3)}, ValueError, r"y must broadcast with x of shape \(2, 5\), got \(3, 3\)")],
        differentiable=("x", "y"),
        any_rank=("x", "y"),
        exact=True,
    )
]
