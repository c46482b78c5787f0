"""The weight gradient: samples, taken again, times the incoming gradient.

The pixels are cut into chunks and those into blocks by the shapes alone. A core owns rows of a chunk's partial sum, so
the order of every sum is the same for any number of cores.
"""

from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import Plan, ceil_div, round_up, streaming_plan
from driveops.cpu import layout, target
from driveops.cpu.kernel import Scratch, Share, kernel
from driveops.cpu.matmul import ADD, OVERWRITE, Left, Matrix, multiply, pack_row, scratch_matrix
from driveops.cpu.rows import add_row, copy_row
from driveops.cpu.vector import Buffer, panel_width
from driveops.ops.deform_conv.cpu_sampling import Sampler, group_span, sample_columns
from driveops.ops.deform_conv.geometry import Geometry
from driveops.ops.deform_conv.plan import weight_chunks

_BLOCK = 192  # Pixels
_CHANNELS_AT_A_TIME = 16


def weight_gradient(plan: Plan, g: Geometry, sampler: Sampler, grad_rows: Tensor, grad_weight: Tensor) -> None:
    dtype, chunks = grad_rows.dtype, weight_chunks(g)
    outputs, group_channels = g.out_channels // g.groups, g.channels // g.groups
    pitch = round_up(outputs, target.current().panel_width(dtype))
    partial = Matrix(memory.empty(chunks * g.taps * g.channels * pitch, dtype), pitch)
    block = min(_BLOCK, g.batch * g.pixels)
    columns, panels = scratch_matrix(block, plan.tile, dtype), Scratch(block * pitch, dtype)
    _sum_chunks(plan, g, chunks, sampler, grad_rows, partial, columns, panels)

    blocks = g.groups * ceil_div(group_channels, _CHANNELS_AT_A_TIME)
    joining = streaming_plan(
        "channel block", blocks, 2 * chunks * grad_weight.numel() // blocks, settings.current_platform()
    )
    with layout.filling(grad_weight) as dense:
        totals = scratch_matrix(min(_CHANNELS_AT_A_TIME, group_channels) * g.taps, outputs, dtype)
        _join_chunks(joining, g, chunks, partial, dense, totals)


@kernel
def _sum_chunks(
    share: Share,
    g: Geometry,
    chunks: int,
    sampler: Sampler,
    grad: Buffer,
    partial: Matrix,
    columns: Matrix,
    panels: Buffer,
) -> None:
    """Fills `partial`, (chunks, groups, K, C/groups) rows of Cout/groups."""
    depth, outputs, pixels = g.taps * g.channels // g.groups, g.out_channels // g.groups, g.batch * g.pixels
    position = share.start
    while position < share.stop:
        matrix, first_row = divmod(position, depth)
        chunk, group = divmod(matrix, g.groups)
        stop_row = min(depth, first_row + share.stop - position)
        chunk_start, chunk_stop = pixels * chunk // chunks, pixels * (chunk + 1) // chunks
        for first in range(chunk_start, chunk_stop, _BLOCK):
            count, mode = min(_BLOCK, chunk_stop - first), OVERWRITE if first == chunk_start else ADD
            for step in range(count):
                pack_row(grad + ((first + step) * g.out_channels + group * outputs), step, count, outputs, panels)
            for start in range(first_row, stop_row, share.tile):
                end = min(start + share.tile, stop_row)
                sample_columns(g, sampler, first, count, group_span(g, group), start, end, columns)
                sums = Matrix(partial.data + (matrix * depth + start) * partial.pitch, partial.pitch)
                samples = Left(columns.data, 1, columns.pitch)
                multiply(samples, panels, count * panel_width(panels), sums, end - start, count, outputs, mode)
        position += stop_row - first_row


@kernel
def _join_chunks(share: Share, g: Geometry, chunks: int, partial: Matrix, grad_weight: Buffer, totals: Matrix) -> None:
    """Adds the chunks, and turns them into torch's (Cout, C/groups, K)."""
    group_channels, outputs = g.channels // g.groups, g.out_channels // g.groups
    blocks = (group_channels + _CHANNELS_AT_A_TIME - 1) // _CHANNELS_AT_A_TIME
    for unit in range(share.start, share.stop):
        group, first = unit // blocks, unit % blocks * _CHANNELS_AT_A_TIME
        count = min(_CHANNELS_AT_A_TIME, group_channels - first)
        for tap in range(g.taps):
            for channel in range(count):
                row = (group * g.taps + tap) * group_channels + first + channel
                total = totals.data + (channel * g.taps + tap) * totals.pitch
                copy_row(partial.data + row * partial.pitch, total, outputs)
                for chunk in range(1, chunks):
                    add_row(partial.data + (chunk * g.taps * g.channels + row) * partial.pitch, total, outputs)
        into = grad_weight + (group * outputs * group_channels + first) * g.taps
        layout.transpose(totals.data, totals.pitch, into, group_channels * g.taps, count * g.taps, outputs)
