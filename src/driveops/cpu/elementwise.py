"""One pass over two broadcast tensors of any strides."""

from collections.abc import Callable

import torch
from torch import Tensor

from driveops.core.plan import Plan
from driveops.core.tensors import merged_axes
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, lanes, load, load_strided, splat, store

Combine = Callable[[Vector, Vector], Vector]

# An axis is a row of four integers: its size, then the strides of the output and the two operands.
_Axis = tuple[int, int, int, int]


def combine(function: Combine, plan: Plan, output: Tensor, a: Tensor, b: Tensor) -> None:
    """``output = function(a, b)``. The plan counts elements in the output's memory order. `a` may be the output."""
    if output.is_contiguous() and a.is_contiguous() and b.is_contiguous() and a.numel() == b.numel() == output.numel():
        _combine_flat(plan, function, output, a, b)
        return
    axes = merged_axes(output, a.expand_as(output), b.expand_as(output))
    axes += [(1, 1, 1, 1)] * (2 - len(axes))
    if axes[0][1:] == (1, 1, 1) and axes[0][0] == output.numel():
        _combine_flat(plan, function, output, a, b)
    elif axes[0][1] == 1:
        outer = torch.tensor(axes[2:], dtype=torch.int64, device="cpu")
        _combine_strided(plan, function, output, a, b, axes[0], axes[1], outer, len(outer))
    else:  # An output with gaps between all its elements: vectors cannot be stored there.
        dense = torch.empty_like(output)
        combine(function, plan, dense, a, b)
        output.copy_(dense)


@kernel
def _combine_flat(share: Share, function: Combine, output: Buffer, a: Buffer, b: Buffer) -> None:
    for start in range(share.start, share.stop, share.tile):
        stop = min(start + share.tile, share.stop)
        whole_stop = stop - (stop - start) % lanes(output)
        for i in range(start, whole_stop, lanes(output)):
            store(output, i, function(load(a, i), load(b, i)))
        tail = stop - whole_stop
        store(output, whole_stop, function(load(a, whole_stop, tail), load(b, whole_stop, tail)), tail)


@kernel
def _combine_strided(
    share: Share,
    function: Combine,
    output: Buffer,
    a: Buffer,
    b: Buffer,
    columns: _Axis,
    rows: _Axis,
    outer: Buffer,
    outer_axes: int,
) -> None:
    position = share.start
    while position < share.stop:
        plane, within = divmod(position, rows[0] * columns[0])
        output_at, a_at, b_at = 0, 0, 0
        for axis in range(outer_axes):
            plane, index = divmod(plane, outer[4 * axis])
            output_at += index * outer[4 * axis + 1]
            a_at += index * outer[4 * axis + 2]
            b_at += index * outer[4 * axis + 3]
        row, first = divmod(within, columns[0])
        while row < rows[0] and position < share.stop:
            stop = min(columns[0], first + share.stop - position)
            output_row = output + (output_at + row * rows[1])
            a_row, b_row = a + (a_at + row * rows[2]), b + (b_at + row * rows[3])
            for i in range(first, stop, lanes(output)):
                left = stop - i
                result = function(_load_along(a_row, i, columns[2], left), _load_along(b_row, i, columns[3], left))
                store(output_row, i, result, left)
            position += stop - first
            row, first = row + 1, 0


@inline
def _load_along(row: Buffer, index: int, stride: int, count: int) -> Vector:
    if stride == 1:
        return load(row, index, count)
    if stride == 0:
        return splat(row, row[0])
    return load_strided(row, index * stride, stride, count)
