"""The weight gradient: samples, taken again, times the incoming gradient.

The pixels are cut into chunks and those into blocks by the shapes alone. A core owns rows of a chunk's partial sum, so
the order of every sum is the same for any number of cores.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import Plan, ceil_div, round_up, streaming_plan
from driveops.cpu import layout, target
from driveops.cpu.kernel import Scratch, Share, helper, kernel
from driveops.cpu.matmul import ADD, OVERWRITE, Left, Matrix, multiply, scratch_matrix
from driveops.cpu.packing import pack_row, put_step, transposed, whole_steps
from driveops.cpu.rows import add_row, copy_row
from driveops.cpu.vector import Buffer, panel_width
from driveops.ops.deform_conv.cpu_sampling import Sampler, group_span, sample_columns
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.plan import weight_chunks

_BLOCK = 192  # Pixels in one matrix product.
_CHANNELS_AT_A_TIME = 16


class Samples(NamedTuple):
    """Room for a (pixels, weight rows) block of samples, and the helper that makes it a product's left-hand matrix."""

    columns: Matrix
    paired: Matrix
    as_left: Callable[..., Left]


def weight_gradient(
    plan: Plan, sizes: Geometry, sampler: Sampler, grad_rows: Tensor, grad_weight: Tensor, factors: torch.dtype
) -> None:
    dtype = grad_rows.dtype
    chunks = weight_chunks(sizes)
    group_channels = sizes.channels // sizes.groups
    group_outputs = sizes.out_channels // sizes.groups
    pitch = round_up(group_outputs, target.current().panel_width(dtype))
    partial = Matrix(memory.empty(chunks * sizes.taps * sizes.channels * pitch, dtype), pitch)
    block = min(_BLOCK, round_up(sizes.batch * sizes.pixels, 2))
    columns = scratch_matrix(block, plan.tile, dtype)
    if factors is dtype:
        samples = Samples(columns, scratch_matrix(0, 0, dtype), _as_they_lie)
    else:
        samples = Samples(columns, scratch_matrix(block, plan.tile, factors), _in_pairs)
    _sum_chunks(plan, sizes, chunks, sampler, grad_rows, partial, samples, Scratch(block * pitch, factors))

    channel_blocks = sizes.groups * ceil_div(group_channels, _CHANNELS_AT_A_TIME)
    work_per_block = 2 * chunks * grad_weight.numel() // channel_blocks
    join_plan = streaming_plan("channel block", channel_blocks, work_per_block, settings.current_platform())
    with layout.filling(grad_weight) as dense:
        totals = scratch_matrix(min(_CHANNELS_AT_A_TIME, group_channels) * sizes.taps, group_outputs, dtype)
        _join_chunks(join_plan, sizes, chunks, partial, dense, totals)


@kernel
def _sum_chunks(
    share: Share,
    sizes: Geometry,
    chunks: int,
    sampler: Sampler,
    grad: Buffer,
    partial: Matrix,
    samples: Samples,
    panels: Buffer,
) -> None:
    """Multiplies each chunk's transposed column matrix by the incoming gradient, (N·Ho·Wo, Cout), a block at a time.

    The products go to `partial`, (chunks, groups, K·C/groups, Cout/groups), whose rows are the plan's units.
    """
    depth = sizes.taps * sizes.channels // sizes.groups
    group_outputs = sizes.out_channels // sizes.groups
    pixels = sizes.batch * sizes.pixels
    unit = share.start
    while unit < share.stop:  # Once for each (chunk, group) matrix that the share has rows of.
        matrix, first_row = divmod(unit, depth)
        chunk, group = divmod(matrix, sizes.groups)
        stop_row = min(depth, first_row + share.stop - unit)
        chunk_start = pixels * chunk // chunks
        chunk_stop = pixels * (chunk + 1) // chunks
        for first in range(chunk_start, chunk_stop, _BLOCK):
            count = min(_BLOCK, chunk_stop - first)
            steps = whole_steps(panels, count)
            mode = OVERWRITE if first == chunk_start else ADD
            for step in range(count):
                grad_row = grad + ((first + step) * sizes.out_channels + group * group_outputs)
                pack_row(grad_row, step, steps, group_outputs, panels)
            for start in range(first_row, stop_row, share.tile):
                end = min(start + share.tile, stop_row)
                sample_columns(sizes, sampler, first, count, group_span(sizes, group), start, end, samples.columns)
                sums = Matrix(partial.data + (matrix * depth + start) * partial.pitch, partial.pitch)
                left = samples.as_left(samples.columns, samples.paired, count, end - start)
                multiply(left, panels, steps * panel_width(panels), sums, end - start, steps, group_outputs, mode)
        unit += stop_row - first_row


@helper
def _as_they_lie(columns: Matrix, paired: Matrix, count: int, width: int) -> Left:
    return transposed(columns)


@helper
def _in_pairs(columns: Matrix, paired: Matrix, count: int, width: int) -> Left:
    for step in range(count):
        put_step(columns.data + step * columns.pitch, step, width, paired)
    return transposed(paired)


@kernel
def _join_chunks(
    share: Share, sizes: Geometry, chunks: int, partial: Matrix, grad_weight: Buffer, totals: Matrix
) -> None:
    """Adds up the chunks for a block of channels, and transposes the totals into torch's (Cout, C/groups, K)."""
    group_channels = sizes.channels // sizes.groups
    group_outputs = sizes.out_channels // sizes.groups
    rows_per_chunk = sizes.taps * sizes.channels
    blocks = (group_channels + _CHANNELS_AT_A_TIME - 1) // _CHANNELS_AT_A_TIME
    for unit in range(share.start, share.stop):
        group, block = divmod(unit, blocks)
        first = block * _CHANNELS_AT_A_TIME
        count = min(_CHANNELS_AT_A_TIME, group_channels - first)
        for tap in range(sizes.taps):
            for channel in range(count):
                row = (group * sizes.taps + tap) * group_channels + first + channel
                total = totals.data + (channel * sizes.taps + tap) * totals.pitch
                copy_row(partial.data + row * partial.pitch, total, group_outputs)
                for chunk in range(1, chunks):
                    add_row(partial.data + (chunk * rows_per_chunk + row) * partial.pitch, total, group_outputs)
        into = grad_weight + (group * group_outputs * group_channels + first) * sizes.taps
        filter_size = group_channels * sizes.taps
        layout.transpose(totals.data, totals.pitch, into, filter_size, count * sizes.taps, group_outputs)
