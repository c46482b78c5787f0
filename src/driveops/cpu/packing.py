"""The factors of `cpu.matmul`'s products: their dtype, and writing them in the order in which it reads."""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import ceil_div, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import target
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.matmul import Left, Matrix
from driveops.cpu.vector import (
    Buffer,
    lanes,
    load,
    load_strided,
    panel_width,
    steps_at_once,
    store_step,
)

PACKING_COST = 4  # Of a strided read, in elements streamed.


def factor_dtype(left: Tensor, right: Tensor, depth: int = 0) -> torch.dtype:
    """What their product multiplies. Give the `depth` unless both are written by `store_step`, which pads it."""
    if left.dtype is right.dtype is torch.bfloat16 and depth % 2 == 0 and target.current().multiplies_bf16:
        return torch.bfloat16
    return compute_dtype(left.dtype)


@inline
def whole_steps(factors: Buffer, depth: int) -> int:
    """The depth, rounded up to the steps that are taken together."""
    return depth + depth % steps_at_once(factors)


def pack_panels(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Packs (batch, batch, taps, depth, columns) as (batches, taps, panels, depth, panel width).

    With one batch axis fewer, the taps are joined to the depth: (batch, panels, taps·depth, panel width). The last
    panel is filled out with copies of the last column, whose products go to a tile's padding.
    """
    sizes = tuple(matrices.shape)
    strides = matrices.stride()
    taps_join_depth = len(sizes) == 4
    if taps_join_depth:
        sizes = (1, *sizes)
        strides = (0, *strides)
    outer_batches, inner_batches, taps, depth, columns = sizes
    width = target.current().panel_width(dtype)
    rows = outer_batches * inner_batches * ceil_div(columns, width) * depth
    packed = memory.empty(rows * taps * width, dtype)
    plan = streaming_plan("panel row", rows, PACKING_COST * taps * width, settings.current_platform())
    _pack(plan, matrices, sizes, strides, taps_join_depth, packed)
    return packed


@kernel
def _pack(
    share: Share,
    matrices: Buffer,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    taps_join_depth: int,
    packed: Buffer,
) -> None:
    """Copies panel rows, numbered through (batches, panels, depth), of every tap. `pack_panels` has the shapes."""
    _, inner_batches, taps, depth, columns = sizes
    outer_stride, inner_stride, tap_stride, depth_stride, column_stride = strides
    width = panel_width(packed)
    panels = (columns + width - 1) // width
    if taps_join_depth:
        rows_per_tap = depth
        rows_per_panel = taps * depth
    else:
        rows_per_tap = panels * depth
        rows_per_panel = depth
    unit = whole_steps(packed, share.start)  # One core writes the steps that lie side by side.
    last_unit = whole_steps(packed, share.stop)
    while unit < last_unit:  # Once for each panel that the share has rows of.
        batch_and_panel, first = divmod(unit, depth)
        stop = min(depth, first + last_unit - unit)
        batch, panel = divmod(batch_and_panel, panels)
        outer, inner = divmod(batch, inner_batches)
        matrix = matrices + (outer * outer_stride + inner * inner_stride)
        into = packed + (batch * panels * taps * depth + panel * rows_per_panel) * width
        # In a convolution's weights the tap is the contiguous axis, so it goes innermost here.
        for step in range(first, stop):
            for lane in range(0, width, lanes(packed)):
                column = min(panel * width + lane, columns - 1)
                for tap in range(taps):
                    index = tap * tap_stride + step * depth_stride + column * column_stride
                    values = load_strided(matrix, index, column_stride, columns - column)
                    store_step(into, tap * rows_per_tap + step, width, lane, values)
        unit += stop - first


@inline
def pack_row(row: Buffer, step: int, depth: int, columns: int, packed: Buffer) -> None:
    """Packs one row of a (depth, columns) matrix into (panels, depth, panel width), filled out with zeros."""
    width = panel_width(packed)
    for panel in range((columns + width - 1) // width):
        for lane in range(0, width, lanes(packed)):
            column = panel * width + lane
            store_step(packed, panel * depth + step, width, lane, load(row, column, columns - column))


@inline
def put_step(row: Buffer, step: int, rows: int, left: Matrix) -> None:
    """Writes one step of a left-hand matrix that is stored transposed, for `transposed` to describe."""
    for first in range(0, rows, lanes(left.data)):
        store_step(left.data, step, left.pitch, first, load(row, first, rows - first))


@inline
def transposed(left: Matrix) -> Left:
    return Left(left.data, row_stride=steps_at_once(left.data), depth_stride=left.pitch)
