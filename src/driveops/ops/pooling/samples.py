import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.pooling.op import max_pool2d


def planes(*shape: int) -> Arguments:
    return {"x": torch.randn(shape)}


def pixels(*shape: int) -> Arguments:
    return {"x": torch.randn(shape).contiguous(memory_format=torch.channels_last)}


MAX_POOL2D = Samples(
    max_pool2d,
    small=lambda size: planes(size, 2, size + 2, 2 * size),
    cases={
        "odd": lambda: planes(2, 3, 9, 71),
        "even": lambda: planes(1, 2, 8, 64),
        "one pixel": lambda: planes(2, 3, 1, 1),
        "channels-last": lambda: pixels(2, 37, 7, 10),
        "channels-last, 3 channels": lambda: pixels(1, 3, 6, 45),
    },
    differentiable=("x",),
)
SAMPLES = [MAX_POOL2D]
