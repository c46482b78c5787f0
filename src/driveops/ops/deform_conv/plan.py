import dataclasses
import math
from typing import Any

from driveops.core.plan import MICRO_KERNEL_ROWS, Plan, cached, ceil_div, cores_for, even_shares, no_room
from driveops.core.platform import Platform
from driveops.ops.deform_conv import geometry
from driveops.ops.deform_conv.geometry import Geometry

_TILE_STEP = 48  # Tiles are whole blocks of the micro-kernel and of the transposition (16 rows).
_SMALLEST_TILE = 96  # A smaller one uses each weight too few times.
_LARGEST_TILE = 192
_DEPTHWISE_TILE = 16
_RUN = 256  # The usual `ConvolutionPlan.run`.
_LONGEST_RUN = 3 * _RUN // 2  # A column matrix up to this wide is not cut.

# Of the input's copy as rows. One for a whole batch would leave the cache before it is sampled, and be too large for
# the allocator to recycle, so that each call would fault its pages in again.
_COPIED_BYTES_PER_CORE = 4 << 20

# What the Ascend rules let a core hold at a time.
_ASCEND_TAPS = 2048
_ASCEND_CHANNELS = 1024

# Work is counted in elements streamed.
_CORNERS = 4  # Read for each channel of a sample.
_LOCATING_COST = 16  # Finding a sample's corners, as so many more channels.
_PRODUCTS_PER_ELEMENT = 8  # Multiply-adds that take as long as streaming one element.

# The chunks of pixels that the weight gradient sums separately.
_DEPTHWISE_CHUNK = 256
_SMALLEST_CHUNK = 1024
_ENOUGH_WEIGHT_ROWS = 4096  # Of all chunks together, to occupy many cores.

_ENOUGH_IMAGES_PER_CORE = 8  # From here on, whole images balance the cores well enough.


@dataclasses.dataclass(frozen=True)
class RegionPlan(Plan):
    """Each image of the input is cut into `rows` × `columns` regions. The tile counts samples."""

    rows: int
    columns: int


@dataclasses.dataclass(frozen=True)
class UnfoldPlan(Plan):
    input_gradient: RegionPlan


@dataclasses.dataclass(frozen=True)
class ConvolutionPlan(Plan):
    """The tile counts output pixels.

    Attributes:
        images: The forward pass takes so many at a time, and divides each such part as if it were the whole batch.
        pixels_per_unit: Output pixels in one unit of the shares.
        run: How many of a pixel's K·C/groups samples are taken before they are multiplied.
        input_gradient: The pass that also gives the gradients of the offset and the mask.
    """

    images: int
    pixels_per_unit: int
    run: int
    input_gradient: RegionPlan
    weight_gradient: Plan


def deform_conv2d(platform: Platform, *arguments: Any) -> ConvolutionPlan:
    return for_convolution(platform, geometry.of_convolution(*arguments))


def deform_unfold(platform: Platform, *arguments: Any) -> UnfoldPlan:
    return for_unfold(platform, geometry.of_unfold(*arguments))


@cached
def for_convolution(platform: Platform, sizes: Geometry) -> ConvolutionPlan:
    depth = sizes.taps * sizes.channels // sizes.groups  # The width of a group's column matrix.
    group_outputs = sizes.out_channels // sizes.groups
    cores = _cores(platform, sizes, cost_per_channel=_CORNERS + group_outputs // _PRODUCTS_PER_ELEMENT)
    if platform.rules == "ascend":
        taps_per_pixel = sizes.offset_groups * sizes.taps
        if taps_per_pixel > _ASCEND_TAPS:
            raise no_room(platform, "deform_conv2d", platform.fast_memory * taps_per_pixel // _ASCEND_TAPS)
        unit = "(image, output row)"
        images = sizes.batch
        pixels_per_unit = sizes.out_width
        shares = even_shares(sizes.batch * sizes.out_height, cores)
        run = depth if depth <= _ASCEND_CHANNELS else min(sizes.channels // sizes.groups, _ASCEND_CHANNELS)
        tile = min(sizes.out_width, _ASCEND_TAPS // taps_per_pixel)
    else:
        unit = "output pixel"
        image_bytes = 4 * max(1, sizes.channels * sizes.height * sizes.width)
        images = min(sizes.batch, max(1, cores * _COPIED_BYTES_PER_CORE // image_bytes))
        pixels_per_unit = 1
        shares = even_shares(sizes.batch * sizes.pixels, cores, multiple=MICRO_KERNEL_ROWS)
        run = depth if depth <= _LONGEST_RUN else _RUN
        tile = _DEPTHWISE_TILE if sizes.is_depthwise else _tile(run + group_outputs, platform)

    chunks = weight_chunks(sizes)
    if sizes.is_depthwise:
        weight_gradient = Plan("(pixel chunk, tap)", even_shares(chunks * sizes.taps, cores), tile=1)
    else:
        weight_rows = even_shares(chunks * sizes.groups * depth, cores)
        weight_gradient = Plan("(pixel chunk, weight row)", weight_rows, tile=max(1, min(run, _RUN)))
    region_tile = _tile(sizes.channels // sizes.offset_groups + sizes.out_channels, platform)
    input_gradient = _plan_regions(sizes, cores, region_tile)
    return ConvolutionPlan(unit, shares, tile, images, pixels_per_unit, max(run, 1), input_gradient, weight_gradient)


@cached
def for_unfold(platform: Platform, sizes: Geometry) -> UnfoldPlan:
    cores = _cores(platform, sizes, cost_per_channel=_CORNERS)
    shares = even_shares(sizes.batch * sizes.out_height, cores)
    regions = _plan_regions(sizes, cores, _tile(sizes.channels // sizes.offset_groups, platform))
    return UnfoldPlan("(image, output row)", shares, tile=1, input_gradient=regions)


def weight_chunks(sizes: Geometry) -> int:
    """How many partial sums the weight gradient has: enough to occupy many cores when the weight is small.

    It depends on the shapes alone, so the order of the sum, and its bits, are the same on every platform.
    """
    pixels = sizes.batch * sizes.pixels
    if sizes.is_depthwise:
        return ceil_div(pixels, _DEPTHWISE_CHUNK)
    weight_rows = max(1, sizes.taps * sizes.channels)
    return max(1, min(_ENOUGH_WEIGHT_ROWS // weight_rows, pixels // _SMALLEST_CHUNK))


def _cores(platform: Platform, sizes: Geometry, cost_per_channel: int) -> int:
    samples = sizes.batch * sizes.pixels * sizes.taps
    work = samples * (sizes.channels + _LOCATING_COST) * cost_per_channel
    return platform.vector_cores if platform.rules == "ascend" else cores_for(work, platform)


def _tile(floats_per_pixel: int, platform: Platform) -> int:
    """As many pixels as fill a third of the fast memory; weights and input stream through the rest."""
    bytes_per_pixel = 4 * max(1, floats_per_pixel)
    fitting = platform.fast_memory // 3 // bytes_per_pixel
    return min(_LARGEST_TILE, max(_SMALLEST_TILE, fitting - fitting % _TILE_STEP))


def _plan_regions(sizes: Geometry, cores: int, tile: int) -> RegionPlan:
    """Equal numbers of regions per core, as square as can be: a sample on a border is computed on both sides."""
    per_image = cores // math.gcd(sizes.batch, cores) if sizes.batch < _ENOUGH_IMAGES_PER_CORE * cores else 1

    def most_samples(rows: int) -> int:
        return (ceil_div(sizes.height, rows) + 1) * (ceil_div(sizes.width, per_image // rows) + 1)

    divisors = [rows for rows in range(per_image, 0, -1) if per_image % rows == 0]
    best_rows = min(divisors, key=most_samples)
    rows = max(1, min(best_rows, sizes.height))
    columns = max(1, min(per_image // best_rows, sizes.width))
    return RegionPlan("input region", even_shares(sizes.batch * rows * columns, cores), tile, rows, columns)
