import itertools
from collections.abc import Sequence
from typing import Any

import torch

from driveops.ops._shared.samples import Arguments, Samples
from driveops.ops.attention.grouped.op import grouped_sample
from driveops.ops.attention.op import deformable_attention


def attention(
    batch: int = 2,
    queries: int = 5,
    heads: int = 2,
    channels: int = 8,
    points: int = 3,
    levels: Sequence[tuple[int, int]] = ((6, 9), (3, 4)),
) -> Arguments:
    *starts, rows = itertools.accumulate((height * width for height, width in levels), initial=0)
    return {
        "value": torch.randn(batch, rows, heads, channels),
        "spatial_shapes": torch.tensor(levels, dtype=torch.int64).view(-1, 2),
        "level_starts": torch.tensor(starts, dtype=torch.int64),
        "locations": 1.4 * torch.rand(batch, queries, heads, len(levels), points, 2) - 0.2,
        "weights": torch.randn(batch, queries, heads, len(levels), points),
    }


def overlapping_levels(**sizes: Any) -> Arguments:
    return attention(**sizes) | {"level_starts": torch.tensor([7, 3]).int()}


def grouped(
    batch: int = 2,
    size: tuple[int, int] = (3, 4),
    groups: int = 2,
    channels: int = 16,
    kernel_size: tuple[int, int] = (3, 3),
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (1, 1),
    dilation: tuple[int, int] = (1, 1),
    offset_scale: float = 1.0,
    remove_center: bool = False,
) -> Arguments:
    """`channels` are those of one group."""
    axes = zip(size, kernel_size, stride, padding, dilation, strict=True)
    out_size = [(side + 2 * pad - apart * (taps - 1) - 1) // step + 1 for side, taps, step, pad, apart in axes]
    samples = (batch, *out_size, groups, kernel_size[0] * kernel_size[1] - remove_center)
    return {
        "input": torch.randn(batch, *size, groups * channels),
        "offset": torch.randn(*samples, 2),
        "mask": torch.randn(samples),
        "kernel_size": kernel_size,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "offset_scale": offset_scale,
        "remove_center": remove_center,
    }


DEFORMABLE_ATTENTION = Samples(
    deformable_attention,
    small=lambda size: attention(size, size, 2, 2, 2, levels=((2, 3), (1, 2))),
    cases={
        "heads of 19": lambda: attention(channels=19),
        "heads of 32": lambda: attention(1, 9, 3, 32),
        "heads of 147": lambda: attention(1, 2, 1, 147, 1),
        "overlapping levels": overlapping_levels,
    },
    differentiable=("value", "locations", "weights"),
    coordinates=("locations", "weights"),
)
GROUPED_SAMPLE = Samples(
    grouped_sample,
    small=lambda size: grouped(size, (size, 2), 2, 2, (1, 2), padding=(0, 0), offset_scale=0.5),
    cases={
        "an uneven window": lambda: grouped(2, (5, 6), 5, 3, (2, 3), (2, 1), (0, 2), (3, 2), 1.5, remove_center=True),
        "groups of 16": grouped,
        "18 taps": lambda: grouped(1, (2, 3), 2, 4, (3, 6), padding=(1, 2)),
        "groups of 83": lambda: grouped(1, (2, 3), 2, 83, (2, 1)),
    },
    differentiable=("input", "offset", "mask"),
    coordinates=("offset", "mask"),
)
SAMPLES = [DEFORMABLE_ATTENTION, GROUPED_SAMPLE]
