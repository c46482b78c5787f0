from typing import Any

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.deform_conv.op import deform_conv2d, deform_unfold


def unfolding(
    shape: tuple[int, int, int, int],
    kernel: tuple[int, int] = (3, 3),
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int, int, int] = (1, 1, 1, 1),
    dilation: tuple[int, int] = (1, 1),
    offset_groups: int = 1,
    masked: bool = True,
) -> Arguments:
    def output_size(axis: int) -> int:
        padded = shape[2 + axis] + padding[2 * axis] + padding[2 * axis + 1]
        span = dilation[axis] * (kernel[axis] - 1) + 1
        return (padded - span) // stride[axis] + 1

    sizes = (output_size(0), output_size(1))
    taps = offset_groups * kernel[0] * kernel[1]
    return {
        "input": torch.randn(shape),
        "offset": 1.5 * torch.randn(shape[0], 2 * taps, *sizes),
        "kernel_size": kernel,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "mask": torch.randn(shape[0], taps, *sizes) if masked else None,
    }


def convolution(
    shape: tuple[int, int, int, int], outputs: int, groups: int = 1, biased: bool = True, **window: Any
) -> Arguments:
    arguments = unfolding(shape, **window)
    weight = torch.randn(outputs, shape[1] // groups, *arguments.pop("kernel_size"))
    return arguments | {"weight": weight, "bias": torch.randn(outputs) if biased else None}


def channels_last(arguments: Arguments) -> Arguments:
    return arguments | {"input": arguments["input"].contiguous(memory_format=torch.channels_last)}


LOPSIDED: Arguments = {"kernel": (2, 3), "stride": (2, 1), "padding": (0, 2, 3, 1), "dilation": (1, 2)}
SMALL: Arguments = {"kernel": (2, 2), "padding": (1, 0, 0, 1)}

DEFORM_CONV2D = Samples(
    deform_conv2d,
    small=lambda size: convolution((size, 2, size + 1, 3), 3, **SMALL),
    cases={
        "plain": lambda: convolution((2, 19, 6, 7), 21, kernel=(2, 2)),
        "DCNv1": lambda: convolution((1, 3, 5, 18), 4, biased=False, masked=False),
        "lopsided window": lambda: convolution((3, 5, 7, 6), 2, **LOPSIDED),
        "groups across offset groups": lambda: convolution((1, 12, 5, 5), 9, groups=3, offset_groups=2, kernel=(1, 2)),
        "depthwise": lambda: convolution((2, 40, 5, 6), 40, groups=40, offset_groups=2),
        "depthwise with a multiplier": lambda: convolution((1, 3, 4, 5), 6, groups=3, kernel=(2, 1)),
        "several runs and panels": lambda: channels_last(convolution((1, 70, 4, 5), 67, kernel=(3, 2))),
        "one pixel": lambda: convolution((1, 4, 1, 1), 3),
    },
    differentiable=("input", "offset", "weight", "bias", "mask"),
    coordinates=("offset", "mask"),
)
DEFORM_UNFOLD = Samples(
    deform_unfold,
    small=lambda size: unfolding((size, 2, size + 1, 3), **SMALL),
    cases={
        "plain": lambda: unfolding((2, 19, 6, 7), kernel=(2, 2)),
        "lopsided window": lambda: channels_last(unfolding((2, 6, 7, 6), offset_groups=3, masked=False, **LOPSIDED)),
    },
    differentiable=("input", "offset", "mask"),
    coordinates=("offset", "mask"),
)
SAMPLES = [DEFORM_CONV2D, DEFORM_UNFOLD]
