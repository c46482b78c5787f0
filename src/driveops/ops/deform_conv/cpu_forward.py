"""The forward kernels."""

from driveops.cpu.kernel import Share, kernel
from driveops.cpu.matmul import CONTINUE, Left, Matrix, multiply
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer, panel_width
from driveops.ops.deform_conv.cpu_sampling import Sampler, group_span, sample_columns, sample_tap
from driveops.ops.deform_conv.cpu_tiles import write_tile
from driveops.ops.deform_conv.geometry import Geometry


@kernel
def convolve(
    share: Share,
    g: Geometry,
    pixels_per_unit: int,
    run: int,
    sampler: Sampler,
    panels: Buffer,
    bias: Buffer,
    output: Buffer,
    channels_last: int,
    columns: Matrix,
    sums: Matrix,
) -> None:
    """Samples a (tile, run) piece of the column matrix and multiplies it while it is in the cache."""
    depth, outputs, width = g.taps * g.channels // g.groups, g.out_channels // g.groups, panel_width(panels)
    group_panels = (outputs + width - 1) // width
    stop = share.stop * pixels_per_unit
    for first in range(share.start * pixels_per_unit, stop, share.tile):
        count = min(share.tile, stop - first)
        for group in range(g.groups):
            for row in range(count):
                copy_row(bias + group * outputs, sums.data + row * sums.pitch, outputs)
            for start in range(0, depth, run):
                end = min(start + run, depth)
                sample_columns(g, sampler, first, count, group_span(g, group), start, end, columns)
                weights = panels + (group * group_panels * depth + start) * width
                samples = Left(columns.data, columns.pitch, 1)
                multiply(samples, weights, depth * width, sums, count, end - start, outputs, CONTINUE)
            write_tile(g, sums, first, count, group * outputs, outputs, output, channels_last)


@kernel
def unfold(share: Share, g: Geometry, sampler: Sampler, output: Buffer) -> None:
    """Fills (N, Ho, kh, Wo, kw, C)."""
    shared_channels, pitch = g.channels // g.offset_groups, g.kernel_width * g.channels
    for unit in range(share.start, share.stop):
        image, row = divmod(unit, g.out_height)
        for tap in range(g.taps):
            i, j = divmod(tap, g.kernel_width)
            into = output + ((unit * g.kernel_height + i) * g.out_width * pitch + j * g.channels)
            for channel in range(0, g.channels, shared_channels):
                first = row * g.out_width
                sample_tap(g, sampler, image, first, g.out_width, tap, channel, shared_channels, into + channel, pitch)
