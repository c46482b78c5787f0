import torch

import driveops
from tests.ops.record import Record


def planes(*shape):
    return {"x": torch.randn(shape)}


def pixels(*shape):
    return {"x": torch.randn(shape).contiguous(memory_format=torch.channels_last)}


RECORDS = [
    Record(
        driveops.max_pool2d,
        small=lambda size: planes(size, 2, size + 2, 2 * size),
        cases={
            "odd": lambda: planes(2, 3, 9, 71),
            "even": lambda: planes(1, 2, 8, 64),
            "one pixel": lambda: planes(2, 3, 1, 1),
            "channels-last": lambda: pixels(2, 37, 7, 10),
            "channels-last, 3 channels": lambda: pixels(1, 3, 6, 45),
        },
        large=lambda: planes(3, 11, 97, 131),
        typical=lambda: [planes(2, 64, 32, 32), pixels(2, 64, 32, 32)],
        empties=[lambda: planes(0, 3, 4, 4), lambda: planes(2, 0, 4, 4), lambda: planes(2, 3, 0, 4)],
        bad=[
            ({"stride": 0}, ValueError, "stride must be from 1"),
            ({"kernel_size": 2.5}, TypeError, "kernel_size must be an integer"),
            ({"padding": 2}, ValueError, "padding must be at most half"),
            ({"kernel_size": 9}, ValueError, "kernel_size must fit"),
        ],
        differentiable=("x",),
        exact=True,
    )
]
