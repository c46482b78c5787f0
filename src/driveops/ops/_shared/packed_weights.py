"""Weights with strides that the CPU's matrix product reads in place. They are ordinary tensors, so none goes stale."""

import math
from collections.abc import Sequence

from torch import Tensor

from driveops.core.plan import FLOATS_PER_LINE, ceil_div

_WIDEST_PANEL = 64  # Of `cpu.matmul`, on any processor.


def packed(weight: Tensor, row_axes: Sequence[int], column_axes: Sequence[int]) -> Tensor:
    """A detached copy whose memory is a matrix with padded rows. The axes of each kind are listed outermost first."""
    rows = math.prod(weight.shape[axis] for axis in row_axes)
    columns = math.prod(weight.shape[axis] for axis in column_axes)
    # An odd number of cache lines, since rows a power of two apart would compete for the same few cache sets.
    pitch = (ceil_div(columns, FLOATS_PER_LINE) | 1) * FLOATS_PER_LINE
    strides = [0] * weight.dim()
    for axes, stride in ((column_axes, 1), (row_axes, pitch)):
        for axis in reversed(axes):
            strides[axis] = stride
            stride *= weight.shape[axis]
    memory = weight.new_zeros(rows * pitch + _WIDEST_PANEL)  # The last panel may overhang.
    return memory.as_strided(weight.shape, strides).copy_(weight.detach()).detach()
