"""`lattice.describe` as a kernel, which rounds in the same steps."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import streaming_plan
from driveops.cpu import layout
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, cast, floor
from driveops.ops.roi.rotated.lattice import MOST_SAMPLES, Lattice

FIELDS = len(Lattice._fields)
_BOX_COLUMNS = 5
_WORK_PER_BOX = 64


class Sampling(NamedTuple):
    batch: int
    boxes_per_image: int  # 0 where each box names its image.
    rows: int
    columns: int
    samples: int
    any_sides: bool


def describe(
    batch: int, boxes: Tensor, images: Tensor | None, bins: tuple[int, int], samples: int, any_sides: bool
) -> tuple[Tensor, Tensor]:
    """Flat (boxes, fields of a `Lattice`), and each box's image. That is −1 for a box that gives zeros."""
    count = boxes.shape[:-1].numel()
    lattices = memory.empty(count * FIELDS, boxes.dtype)
    valid_images = memory.empty(count, torch.int64)
    sampling = Sampling(batch, boxes.shape[1] if images is None else 0, *bins, samples, any_sides)
    named_images = valid_images if images is None else layout.dense(images, torch.int64)  # Unread, in the first case.
    plan = streaming_plan("box", count, _WORK_PER_BOX, settings.current_platform())
    _describe(plan, boxes.contiguous(), named_images, sampling, lattices, valid_images)
    return lattices, valid_images


@kernel
def _describe(
    share: Share, boxes: Buffer, images: Buffer, sampling: Sampling, lattices: Buffer, valid_images: Buffer
) -> None:
    half = cast(boxes, 0.5)
    for row in range(share.start, share.stop):
        image = row // sampling.boxes_per_image if sampling.boxes_per_image else images[row]
        box = boxes + row * _BOX_COLUMNS
        x, y, dx, dy, yaw = box[0], box[1], box[2], box[3], box[4]
        is_valid = 0 <= image < sampling.batch and _is_side(dx, sampling) and _is_side(dy, sampling)
        for column in range(_BOX_COLUMNS):
            is_valid &= math.isfinite(box[column])
        if not is_valid:
            x = y = dx = dy = yaw = cast(boxes, 1)
        angle = yaw * 1.0  # In f64.
        cos = cast(boxes, math.cos(angle))
        sin = cast(boxes, math.sin(angle))
        samples_x, step_x = _divide(dx, sampling.columns, sampling.samples)
        samples_y, step_y = _divide(dy, sampling.rows, sampling.samples)
        lattice = Lattice(x - half, y - half, cos, sin, dx * half, dy * half, step_x, step_y, samples_x, samples_y)
        for field in range(FIELDS):
            lattices[row * FIELDS + field] = lattice[field]
        valid_images[row] = image if is_valid else -1


@inline
def _is_side(side: float, sampling: Sampling) -> bool:
    if sampling.samples == 0:
        return 0 < side <= MOST_SAMPLES
    return side > 0 or sampling.any_sides != 0


@inline
def _divide(side: float, bins: int, samples: int) -> tuple[float, float]:
    """How many samples a bin has along a side, and how far apart they are."""
    divisor = cast(side, bins)
    count = cast(side, samples) if samples else max(-floor(-side / divisor), cast(side, 1))
    return count, side / (count * divisor)
