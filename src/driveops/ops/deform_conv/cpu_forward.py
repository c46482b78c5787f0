"""The forward kernels."""

from driveops.cpu.kernel import Share, kernel
from driveops.cpu.matmul import Left, Matrix
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer
from driveops.ops.deform_conv.cpu_filters import Filters, add_product
from driveops.ops.deform_conv.cpu_sampling import Sampler, group_span, sample_columns, sample_tap
from driveops.ops.deform_conv.cpu_tiles import Epilogue, write_tile
from driveops.ops.deform_conv.geometry import Geometry


@kernel
def convolve(
    share: Share,
    sizes: Geometry,
    pixels_per_unit: int,
    run: int,
    sampler: Sampler,
    filters: Filters,
    bias: Buffer,
    epilogue: Epilogue,
    columns: Matrix,
    sums: Matrix,
) -> None:
    """Samples a (tile, run) piece of the column matrix and multiplies it while it is in the cache."""
    depth = sizes.taps * sizes.channels // sizes.groups
    group_outputs = sizes.out_channels // sizes.groups
    stop = share.stop * pixels_per_unit
    for first in range(share.start * pixels_per_unit, stop, share.tile):
        count = min(share.tile, stop - first)
        for group in range(sizes.groups):
            for row in range(count):
                copy_row(bias + group * group_outputs, sums.data + row * sums.pitch, group_outputs)
            for start in range(0, depth, run):
                end = min(start + run, depth)
                sample_columns(sizes, sampler, first, count, group_span(sizes, group), start, end, columns)
                samples = Left(columns.data, row_stride=columns.pitch, depth_stride=1)
                add_product(sizes, samples, filters, group, start, end, sums, count)
            write_tile(sizes, sums, first, count, group * group_outputs, group_outputs, epilogue, columns)


@kernel
def unfold(share: Share, sizes: Geometry, sampler: Sampler, output: Buffer) -> None:
    """Samples every tap of some output rows straight into `output`, (N, Ho, kh, Wo, kw, C)."""
    width = sizes.channels // sizes.offset_groups
    pitch = sizes.kernel_width * sizes.channels  # From one output pixel to the next.
    for unit in range(share.start, share.stop):
        image, row = divmod(unit, sizes.out_height)
        first = row * sizes.out_width
        for tap in range(sizes.taps):
            tap_row, tap_column = divmod(tap, sizes.kernel_width)
            unfolded_row = unit * sizes.kernel_height + tap_row
            into = output + (unfolded_row * sizes.out_width * pitch + tap_column * sizes.channels)
            for channel in range(0, sizes.channels, width):
                sample_tap(sizes, sampler, image, first, sizes.out_width, tap, channel, width, into + channel, pitch)
