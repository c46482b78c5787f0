import torch

import driveops
from tests.ops.record import Record


def unfolding(shape, kernel=(3, 3), stride=(1, 1), padding=(1, 1, 1, 1), dilation=(1, 1), offset_groups=1, masked=True):
    sizes = [
        (shape[2 + axis] + sum(padding[2 * axis : 2 * axis + 2]) - dilation[axis] * (kernel[axis] - 1) - 1)
        // stride[axis]
        + 1
        for axis in (0, 1)
    ]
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


def convolution(shape, outputs, groups=1, biased=True, **window):
    arguments = unfolding(shape, **window)
    weight = torch.randn(outputs, shape[1] // groups, *arguments.pop("kernel_size"))
    return arguments | {"weight": weight, "bias": torch.randn(outputs) if biased else None}


def channels_last(arguments):
    return arguments | {"input": arguments["input"].contiguous(memory_format=torch.channels_last)}


LOPSIDED = {"kernel": (2, 3), "stride": (2, 1), "padding": (0, 2, 3, 1), "dilation": (1, 2)}

BAD_WINDOWS = [
    ({"stride": 0}, ValueError, "stride must be from 1"),
    ({"padding": -1}, ValueError, "padding must be from 0"),
    ({"padding": (1, 1, 1)}, ValueError, "padding must be one integer, 2 or 4"),
    ({"dilation": 1.0}, TypeError, "dilation must be an integer"),
    ({"dilation": 50}, ValueError, "input with padding .* must be as large as"),
    ({"offset": torch.ones(2, 7, 3, 3)}, ValueError, "offset must have 2·Gd·K channels"),
    ({"offset": torch.ones(2, 8, 3, 9)}, ValueError, "offset must have shape"),
    ({"mask": torch.ones(2, 3, 3, 3)}, ValueError, "mask must have shape"),
]
SMALL = {"kernel": (2, 2), "padding": (1, 0, 0, 1)}

RECORDS = [
    Record(
        driveops.deform_conv2d,
        small=lambda size: convolution((size, 2, size + 1, 3), 3, **SMALL),
        cases={
            "plain": lambda: convolution((2, 19, 6, 7), 21, kernel=(2, 2)),
            "DCNv1": lambda: convolution((1, 3, 5, 18), 4, biased=False, masked=False),
            "lopsided window": lambda: convolution((3, 5, 7, 6), 2, **LOPSIDED),
            "groups across offset groups": lambda: convolution(
                (1, 12, 5, 5), 9, groups=3, offset_groups=2, kernel=(1, 2)
            ),
            "depthwise": lambda: convolution((2, 40, 5, 6), 40, groups=40, offset_groups=2),
            "depthwise with a multiplier": lambda: convolution((1, 3, 4, 5), 6, groups=3, kernel=(2, 1)),
            "several runs and panels": lambda: channels_last(convolution((1, 70, 4, 5), 67, kernel=(3, 2))),
            "one pixel": lambda: convolution((1, 4, 1, 1), 3),
        },
        large=lambda: convolution((2, 24, 41, 37), 20),
        typical=lambda: [convolution((2, 256, 29, 50), 256)],
        empties=[
            lambda: convolution((0, 4, 5, 5), 3),
            lambda: convolution((2, 4, 5, 5), 0),
            lambda: convolution((2, 0, 5, 5), 3),
            lambda: convolution((1, 2, 0, 3), 3, padding=(2, 2, 1, 1)),
        ],
        bad=[
            *BAD_WINDOWS,
            ({"weight": torch.ones(3, 5, 2, 2)}, ValueError, "weight must have shape"),
            ({"weight": torch.ones(3, 1, 2, 2)}, ValueError, "weight must have shape"),
            ({"weight": torch.ones(3, 2, 2, 2).half()}, TypeError, "weight must have dtype"),
            ({"bias": torch.ones(4)}, ValueError, "bias must have shape"),
        ],
        differentiable=("input", "offset", "weight", "bias", "mask"),
        coordinates=("offset", "mask"),
        cpu_cases=("depthwise",),
        autocasts=True,
    ),
    Record(
        driveops.deform_unfold,
        small=lambda size: unfolding((size, 2, size + 1, 3), **SMALL),
        cases={
            "plain": lambda: unfolding((2, 19, 6, 7), kernel=(2, 2)),
            "lopsided window": lambda: channels_last(
                unfolding((2, 6, 7, 6), offset_groups=3, masked=False, **LOPSIDED)
            ),
        },
        large=lambda: unfolding((1, 18, 41, 37)),
        typical=lambda: [unfolding((2, 64, 9, 10))],
        empties=[lambda: unfolding((0, 4, 5, 5)), lambda: unfolding((2, 0, 5, 5))],
        bad=[*BAD_WINDOWS, ({"kernel_size": 0}, ValueError, "kernel_size must be from 1")],
        differentiable=("input", "offset", "mask"),
        coordinates=("offset", "mask"),
    ),
]
