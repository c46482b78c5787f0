"""One pass over two broadcast tensors of any strides."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.plan import Plan
from driveops.core.tensors import merged_axes
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, lanes, load, load_strided, splat, store

Combine = Callable[[Vector, Vector], Vector]


class _Axis(NamedTuple):
    size: int
    output_stride: int
    a_stride: int
    b_stride: int


_AXIS_FIELDS = len(_Axis._fields)
_UNIT_AXIS = (1, 1, 1, 1)


def combine(function: Combine, plan: Plan, output: Tensor, a: Tensor, b: Tensor) -> None:
    """``output = function(a, b)``. The plan counts elements in the output's memory order. `a` may be the output."""
    if output.is_contiguous() and a.is_contiguous() and b.is_contiguous() and a.numel() == b.numel() == output.numel():
        _combine_flat(plan, function, output, a, b)
        return
    axes = merged_axes(output, a.expand_as(output), b.expand_as(output))
    axes += [_UNIT_AXIS] * (2 - len(axes))  # The strided kernel needs columns and rows.
    columns = _Axis(*axes[0])
    if columns.size == output.numel() and columns.output_stride == columns.a_stride == columns.b_stride == 1:
        _combine_flat(plan, function, output, a, b)
    elif columns.output_stride == 1:
        rows = _Axis(*axes[1])
        outer = torch.tensor(axes[2:], dtype=torch.int64, device="cpu")
        _combine_strided(plan, function, output, a, b, columns, rows, outer, len(outer))
    else:  # An output with gaps between all its elements: vectors cannot be stored there.
        dense = torch.empty_like(output)
        combine(function, plan, dense, a, b)
        output.copy_(dense)


@kernel
def _combine_flat(share: Share, function: Combine, output: Buffer, a: Buffer, b: Buffer) -> None:
    """Combines three tensors that lie alike in memory, without gaps: whole vectors, then each tile's tail."""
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
    """Combines the tensors row by row. A plane is their two innermost axes, of which the output's columns are dense.

    `outer` holds an `_Axis` for each of the other axes, innermost first. A share may begin and end within a row.
    """
    position = share.start
    while position < share.stop:
        plane, within_plane = divmod(position, rows.size * columns.size)
        output_offset = a_offset = b_offset = 0
        for number in range(outer_axes):
            axis = _read_axis(outer, number)
            plane, index = divmod(plane, axis.size)
            output_offset += index * axis.output_stride
            a_offset += index * axis.a_stride
            b_offset += index * axis.b_stride
        row, first_column = divmod(within_plane, columns.size)
        while row < rows.size and position < share.stop:
            stop = min(columns.size, first_column + share.stop - position)
            output_row = output + (output_offset + row * rows.output_stride)
            a_row = a + (a_offset + row * rows.a_stride)
            b_row = b + (b_offset + row * rows.b_stride)
            for column in range(first_column, stop, lanes(output)):
                remaining = stop - column
                a_values = _load_along(a_row, column, columns.a_stride, remaining)
                b_values = _load_along(b_row, column, columns.b_stride, remaining)
                store(output_row, column, function(a_values, b_values), remaining)
            position += stop - first_column
            row += 1
            first_column = 0


@inline
def _read_axis(axes: Buffer, number: int) -> _Axis:
    fields = axes + number * _AXIS_FIELDS
    return _Axis(fields[0], fields[1], fields[2], fields[3])


@inline
def _load_along(row: Buffer, index: int, stride: int, count: int) -> Vector:
    if stride == 1:
        return load(row, index, count)
    if stride == 0:
        return splat(row, row[0])
    return load_strided(row, index * stride, stride, count)
