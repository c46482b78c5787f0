"""Where the taps of a column of output pixels land. Pixels are numbered through all N·Ho·Wo."""

import triton
import triton.language as tl

from driveops.gpu import bilinear
from driveops.gpu.kernel import aligned, load_f32, split
from driveops.ops.deform_conv.geometry import Geometry


@triton.jit
def is_pixel(g: Geometry, pixel: tl.tensor) -> tl.tensor:
    return pixel // g.pixels < g.batch


@triton.jit
def tap_plane(g: Geometry, pixel: tl.tensor, offset_group: tl.tensor, tap: tl.tensor) -> tl.tensor:
    """A tap's plane of the mask. Its Δy is in the offset's plane of twice that number, and its Δx in the next."""
    return (pixel // g.pixels * g.offset_groups + offset_group) * g.taps + tap


@triton.jit
def land(
    g: Geometry, offset: tl.tensor, mask: tl.tensor, pixel: tl.tensor, offset_group: tl.tensor, tap: tl.tensor
) -> tl.tuple:
    """A tap's cells, the first input rows of their images, and their factors. `mask` may be None."""
    image, within = split(pixel, g.pixels)
    row, column = split(within, g.out_width)
    plane, wanted = tap_plane(g, pixel, offset_group, tap), is_pixel(g, pixel)
    i, j = split(tl.cast(tap, tl.int32), g.kernel_width)
    top = row.to(tl.int64) * g.stride_y + (i.to(tl.int64) * g.dilation_y - g.pad_top)
    left = column.to(tl.int64) * g.stride_x + (j.to(tl.int64) * g.dilation_x - g.pad_left)
    y = top.to(tl.float32) + load_f32(offset + 2 * plane * g.pixels + within, wanted)
    x = left.to(tl.float32) + load_f32(offset + (2 * plane + 1) * g.pixels + within, wanted)
    cell = bilinear.locate(y, x, wanted, g.height, g.width)
    factor = 1.0 if mask is None else load_f32(mask + plane * g.pixels + within, cell.live)
    return cell, image * g.height * g.width, factor


@triton.jit
def unfolded_place(g: Geometry, pixel: tl.tensor, tap: tl.tensor) -> tl.tuple:
    """The image, row and column of a tap in the result of `deform_unfold`."""
    image, within = split(pixel, g.pixels)
    row, column = split(within, g.out_width)
    return image, row * g.kernel_height + tap // g.kernel_width, column * g.kernel_width + tap % g.kernel_width


@triton.jit
def unfolded_row(g: Geometry, pixel: tl.tensor, tap: tl.tensor) -> tl.tensor:
    """The same, as a row of that result when it is channels-last."""
    image, y, x = unfolded_place(g, pixel, tap)
    return (image * g.out_height * g.kernel_height + y) * g.out_width * g.kernel_width + x


@triton.jit
def filter_offsets(
    g: Geometry,
    tap: tl.tensor,
    start: tl.tensor,
    in_segment: tl.tensor,
    output: tl.tensor,
    SEGMENT: tl.constexpr,
    GROUP_OUTPUTS: tl.constexpr,
) -> tl.tuple:
    """Where (Cout, K, C/groups) weights join the segment that begins at channel `start` to its group's outputs.

    Also, which of them exist.
    """
    group_channels = aligned(g.channels // g.groups, SEGMENT)
    group, first = split(start, group_channels)
    at = ((group * GROUP_OUTPUTS + output) * g.taps + tap) * group_channels + aligned(first, SEGMENT) + in_segment
    return at, (in_segment < SEGMENT) & (output < GROUP_OUTPUTS)


@triton.jit
def load_filters(
    g: Geometry,
    filters: tl.tensor,
    tap: tl.tensor,
    start: tl.tensor,
    in_segment: tl.tensor,
    output: tl.tensor,
    SEGMENT: tl.constexpr,
    GROUP_OUTPUTS: tl.constexpr,
) -> tl.tensor:
    at, wanted = filter_offsets(g, tap, start, in_segment, output, SEGMENT, GROUP_OUTPUTS)
    return tl.load(filters + at, mask=wanted, other=0.0)
