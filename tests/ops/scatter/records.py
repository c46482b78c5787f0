import torch

import driveops
from tests.ops.record import Record


def rows(count, size, *shape):
    return {"src": torch.randn(count, *shape), "index": torch.randint(-1, max(size, 0), (count,)), "size": size}


def by_index(function):
    return Record(
        function,
        small=lambda size: rows(3 * size, 3, 2),
        cases={
            "small groups": lambda: rows(40, 25, 19),
            "large groups": lambda: rows(300, 2, 2, 2),
            "no trailing axis": lambda: rows(20, 9) | {"index": torch.randint(7, (20,)).int()},
        },
        large=lambda: rows(20_000, 3000, 33),
        typical=lambda: [rows(100, 30, 64)] * (function is not driveops.scatter_add),
        empties=[lambda: rows(0, 3, 2), lambda: rows(4, 0, 2), lambda: rows(4, 3, 0)],
        bad=[
            ({"index": torch.full((6,), 3)}, ValueError, "index must be from 0 to 2, or −1 .* got 3"),
            ({"index": torch.full((6,), -2)}, ValueError, "index must be from 0 to 2"),
            ({"index": torch.zeros(5).long()}, ValueError, "index must have shape"),
            ({"index": torch.full((6,), 2**40), "size": None}, ValueError, "the largest index, asks for"),
            ({"size": -1}, ValueError, "size must be from 0"),
        ],
        differentiable=("src",),
        any_rank=("src",),
    )


def points(count, channels, reduce="mean", side=3, axes=4):
    cells = torch.randint(side, (count, axes)).int()
    cells[::7, -1] = -1
    return {"features": torch.randn(count, channels), "cells": cells, "reduce": reduce}


def pillars(count, channels, width=5, height=4):
    cells = torch.stack([torch.randint(size, (count,)) for size in (2, width, height, 1)], dim=1)
    return {"features": torch.randn(count, channels), "cells": cells, "grid_size": (width, height, 1), "batch_size": 2}


RECORDS = [
    *map(by_index, (driveops.scatter_add, driveops.scatter_mean, driveops.scatter_max)),
    Record(
        driveops.dynamic_scatter,
        small=lambda size: points(4 * size, 2, side=2, axes=3),
        cases={
            "mean": lambda: points(90, 19),
            "max": lambda: points(50, 3, "max", axes=1),
            "a sparse grid": lambda: points(30, 3, side=3) | {"cells": 999 * torch.randint(-1, 3, (30, 3))},
            "five axes": lambda: points(30, 3, side=2, axes=5),
            "too many cells for one key": lambda: points(20, 3, "sum", side=2**31 - 1),
        },
        large=lambda: points(20_000, 33, side=9),
        typical=list,
        empties=[lambda: points(0, 3), lambda: points(1, 3, "max")],
        bad=[({"reduce": "min"}, ValueError, "reduce must be one of sum, mean, max")],
        differentiable=("features",),
        data_dependent=True,
    ),
    Record(
        driveops.pillars_to_bev,
        small=lambda size: pillars(2 * size, 2, 3, 2),
        cases={"batch": lambda: pillars(15, 19)},
        large=lambda: pillars(3000, 32, 90, 80),
        typical=list,
        empties=[lambda: pillars(0, 3)],
        bad=[
            ({"cells": torch.tensor([[0, 3, 0, 0]] * 4)}, ValueError, r"cells\[0\] must lie in a grid"),
            ({"cells": torch.tensor([[0, 0, -1, 0]] * 4)}, ValueError, r"cells\[0\] must lie in a grid"),
            ({"cells": torch.zeros(4, 2).int()}, ValueError, "cells must have shape"),
            ({"grid_size": (2**20, 2**20)}, ValueError, "grid_size asks for"),
        ],
        differentiable=("features",),
    ),
]
