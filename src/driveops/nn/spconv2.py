"""Weights that were trained with spconv 2, which stores (Cout, …kernel, C) where we have (…kernel, C, Cout)."""

import math
from collections.abc import Sequence

from torch import Tensor

THEIR_VERSION = 2  # The module version that mmdetection3d saves with spconv 2's layers.


def has_their_layout(weight: Tensor, shape: Sequence[int], version: int | None) -> bool:
    """`shape` is that of our layout. Where both have one shape, the version decides."""
    return weight.shape == (shape[-1], *shape[:-1]) and (weight.shape != tuple(shape) or version == THEIR_VERSION)


def is_pointwise(kernel_size: Sequence[int], stride: Sequence[int]) -> bool:
    """Whether spconv 2 runs the layer as one matrix product."""
    return math.prod(kernel_size) == 1 and math.prod(stride) == 1


def in_our_layout(weight: Tensor, pointwise: bool) -> Tensor:
    """The matrix product of a pointwise layer reads the weight's memory as (C, Cout), without transposing it."""
    moved = weight.movedim(0, -1)
    return weight.reshape(moved.shape) if pointwise else moved.contiguous()
