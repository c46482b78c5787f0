"""Where a block's samples and weights lie. `pixel` is a (PIXELS, 1) column of output pixels, numbered to N·Ho·Wo."""

import triton
import triton.language as tl

from driveops.gpu import bilinear
from driveops.gpu.kernel import aligned, load_f32, split
from driveops.ops.deform_conv.geometry import Geometry


@triton.jit
def is_pixel(sizes: Geometry, pixel: tl.tensor) -> tl.tensor:
    """False where the last block overhangs."""
    return pixel // sizes.pixels < sizes.batch


@triton.jit
def tap_plane(sizes: Geometry, pixel: tl.tensor, offset_group: tl.tensor, tap: tl.tensor) -> tl.tensor:
    """A tap's plane of the mask. Its Δy is in the offset's plane of twice that number, and its Δx in the next."""
    image = pixel // sizes.pixels
    return (image * sizes.offset_groups + offset_group) * sizes.taps + tap


@triton.jit
def locate_tap(
    sizes: Geometry, offset: tl.tensor, mask: tl.tensor, pixel: tl.tensor, offset_group: tl.tensor, tap: tl.tensor
) -> tl.tuple:
    """The cells of a tap's samples, the first input rows of their images, and their masks: 1 if `mask` is None."""
    image, in_image = split(pixel, sizes.pixels)
    row, column = split(in_image, sizes.out_width)
    plane = tap_plane(sizes, pixel, offset_group, tap)
    wanted = is_pixel(sizes, pixel)
    tap_row, tap_column = split(tl.cast(tap, tl.int32), sizes.kernel_width)
    undeformed_y = row.to(tl.int64) * sizes.stride_y + (tap_row.to(tl.int64) * sizes.dilation_y - sizes.pad_top)
    undeformed_x = column.to(tl.int64) * sizes.stride_x + (tap_column.to(tl.int64) * sizes.dilation_x - sizes.pad_left)
    y = undeformed_y.to(tl.float32) + load_f32(offset + 2 * plane * sizes.pixels + in_image, wanted)
    x = undeformed_x.to(tl.float32) + load_f32(offset + (2 * plane + 1) * sizes.pixels + in_image, wanted)
    cell = bilinear.locate(y, x, wanted, sizes.height, sizes.width)
    factor = 1.0 if mask is None else load_f32(mask + plane * sizes.pixels + in_image, cell.live)
    return cell, image * sizes.height * sizes.width, factor


@triton.jit
def offset_group_of(sizes: Geometry, channel: tl.tensor) -> tl.tensor:
    return channel // (sizes.channels // sizes.offset_groups)


@triton.jit
def unfolded_position(sizes: Geometry, pixel: tl.tensor, tap: tl.tensor) -> tl.tuple:
    """The image, row and column of a tap in the result of `deform_unfold`."""
    image, in_image = split(pixel, sizes.pixels)
    row, column = split(in_image, sizes.out_width)
    y = row * sizes.kernel_height + tap // sizes.kernel_width
    x = column * sizes.kernel_width + tap % sizes.kernel_width
    return image, y, x


@triton.jit
def unfolded_row(sizes: Geometry, pixel: tl.tensor, tap: tl.tensor) -> tl.tensor:
    """The same, as a row of that result when it is channels-last."""
    image, y, x = unfolded_position(sizes, pixel, tap)
    return (image * sizes.out_height * sizes.kernel_height + y) * sizes.out_width * sizes.kernel_width + x


@triton.jit
def filter_offsets(
    sizes: Geometry,
    tap: tl.tensor,
    segment_start: tl.tensor,
    in_segment: tl.tensor,
    output: tl.tensor,
    SEGMENT: tl.constexpr,
    GROUP_OUTPUTS: tl.constexpr,
) -> tl.tuple:
    """The offsets in (Cout, K, C/groups) weights of a tap's block, and which of them exist.

    The block joins the channels `in_segment`, counted from channel `segment_start`, to the `output`s of their group.
    """
    group_channels = aligned(sizes.channels // sizes.groups, SEGMENT)
    group, start_in_group = split(segment_start, group_channels)
    weight_row = (group * GROUP_OUTPUTS + output) * sizes.taps + tap
    at = weight_row * group_channels + aligned(start_in_group, SEGMENT) + in_segment
    return at, (in_segment < SEGMENT) & (output < GROUP_OUTPUTS)


@triton.jit
def load_filters(
    sizes: Geometry,
    filters: tl.tensor,
    tap: tl.tensor,
    segment_start: tl.tensor,
    in_segment: tl.tensor,
    output: tl.tensor,
    SEGMENT: tl.constexpr,
    GROUP_OUTPUTS: tl.constexpr,
) -> tl.tensor:
    """The block of weights that `filter_offsets` describes; 0 where it overhangs."""
    at, wanted = filter_offsets(sizes, tap, segment_start, in_segment, output, SEGMENT, GROUP_OUTPUTS)
    return tl.load(filters + at, mask=wanted, other=0.0)
