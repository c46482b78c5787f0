"""A box's samples form one lattice over all its bins. Every backend rounds their positions in the same steps."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core.tensors import widest_dtype

MOST_SAMPLES = 8192  # Along a side of a box, which bounds the time that a wild one takes.


class Lattice(NamedTuple):
    """Each is a (boxes,) tensor here, and one box's number in a kernel.

    Sample (i, j) lies at ``(j + ½)·step_x − half_x`` and ``(i + ½)·step_y − half_y`` in the box's own axes.
    """

    x: Any  # Of the centre, where pixel (0, 0) is at the origin.
    y: Any
    cos: Any
    sin: Any
    half_x: Any
    half_y: Any
    step_x: Any
    step_y: Any
    samples_x: Any  # In one bin.
    samples_y: Any


def describe(
    batch: int, boxes: Tensor, images: Tensor | None, bins: tuple[int, int], samples: int, any_sides: bool
) -> tuple[Lattice, Tensor]:
    """The lattices, and each box's image. That is −1 for a box that gives zeros, whose lattice is a stand-in."""
    if images is None:
        images = torch.arange(batch, device=boxes.device)[:, None].expand(boxes.shape[:2]).flatten()
    boxes = boxes.detach().flatten(0, -2)
    sides = boxes[:, 2:4]
    is_valid = boxes.isfinite().all(dim=1) & (images >= 0) & (images < batch)
    if samples == 0:
        is_valid = is_valid & ((sides > 0) & (sides <= MOST_SAMPLES)).all(dim=1)
    elif not any_sides:
        is_valid = is_valid & (sides > 0).all(dim=1)
    x, y, dx, dy, yaw = boxes.where(is_valid[:, None], 1).unbind(1)
    angle = yaw.to(widest_dtype(boxes.device))  # So that every device rounds to the same f32.
    samples_x, step_x = _divide(dx, bins[1], samples)
    samples_y, step_y = _divide(dy, bins[0], samples)
    cos = angle.cos().to(boxes.dtype)
    sin = angle.sin().to(boxes.dtype)
    lattice = Lattice(x - 0.5, y - 0.5, cos, sin, dx / 2, dy / 2, step_x, step_y, samples_x, samples_y)
    return lattice, images.long().where(is_valid, -1)


def _divide(side: Tensor, bins: int, samples: int) -> tuple[Tensor, Tensor]:
    """How many samples a bin has along a side, and how far apart they are."""
    divisor = torch.full_like(side, bins)  # On a GPU, torch would multiply by a plain number's reciprocal.
    count = torch.full_like(side, samples) if samples else (side / divisor).ceil().clamp(min=1)
    return count, side / (count * divisor)
