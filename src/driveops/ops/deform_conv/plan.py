import dataclasses
import math

from driveops.core.plan import Plan, cached, ceil_div, cores_for, even_shares, no_room
from driveops.core.platform import Platform
from driveops.ops.deform_conv.geometry import Geometry

# Tiles are whole blocks of the matrix micro-kernel (6 rows) and of the transposition (16).
_TILE_STEP = 48
_SMALLEST_TILE, _LARGEST_TILE = 96, 192  # A smaller one uses each weight too few times.
_DEPTHWISE_TILE = 16
_RUN = 256

_ASCEND_TAPS = 2048
_ASCEND_CHANNELS = 1024

# Multiply-adds that take as long as streaming one element.
_PRODUCTS_PER_ELEMENT = 8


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
        pixels_per_unit: Output pixels in one unit of the shares.
        run: How many of a pixel's K·C/groups samples are taken before they are multiplied.
        input_gradient: The pass that also gives the gradients of the offset and the mask.
    """

    pixels_per_unit: int
    run: int
    input_gradient: RegionPlan
    weight_gradient: Plan


@cached
def plan_convolution(g: Geometry, platform: Platform) -> ConvolutionPlan:
    depth = g.taps * g.channels // g.groups
    work = g.batch * g.pixels * g.taps * (g.channels + 16) * (4 + g.out_channels // g.groups // _PRODUCTS_PER_ELEMENT)
    cores = _cores(work, platform)
    run = depth if depth <= 3 * _RUN // 2 else _RUN
    if platform.rules == "ascend":
        if g.offset_groups * g.taps > _ASCEND_TAPS:
            raise no_room(platform, "deform_conv2d", platform.fast_memory * g.offset_groups * g.taps // _ASCEND_TAPS)
        unit, pixels_per_unit, shares = "(image, output row)", g.out_width, even_shares(g.batch * g.out_height, cores)
        tile = min(g.out_width, _ASCEND_TAPS // (g.offset_groups * g.taps))
        run = depth if depth <= _ASCEND_CHANNELS else min(g.channels // g.groups, _ASCEND_CHANNELS)
    else:
        unit, pixels_per_unit, shares = "output pixel", 1, even_shares(g.batch * g.pixels, cores, multiple=6)
        tile = _DEPTHWISE_TILE if g.is_depthwise else _tile(run + g.out_channels // g.groups, platform)
    if g.is_depthwise:
        weight_gradient = Plan("(pixel chunk, tap)", even_shares(weight_chunks(g) * g.taps, cores), tile=1)
    else:
        weight_rows = even_shares(weight_chunks(g) * g.groups * depth, cores)
        weight_gradient = Plan("(pixel chunk, weight row)", weight_rows, tile=max(1, min(run, _RUN)))
    regions = _plan_regions(g, cores, _tile(g.channels // g.offset_groups + g.out_channels, platform))
    return ConvolutionPlan(unit, shares, tile, pixels_per_unit, max(run, 1), regions, weight_gradient)


@cached
def plan_unfold(g: Geometry, platform: Platform) -> UnfoldPlan:
    cores = _cores(4 * g.batch * g.pixels * g.taps * (g.channels + 16), platform)
    regions = _plan_regions(g, cores, _tile(g.channels // g.offset_groups, platform))
    return UnfoldPlan("(image, output row)", even_shares(g.batch * g.out_height, cores), 1, regions)


def weight_chunks(g: Geometry) -> int:
    """How many partial sums the weight gradient has: enough to occupy many cores when the weight is small.

    It depends on the shapes alone, so the order of the sum, and its bits, are the same on every platform.
    """
    if g.is_depthwise:
        return ceil_div(g.batch * g.pixels, 256)
    return max(1, min(4096 // max(1, g.taps * g.channels), g.batch * g.pixels // 1024))


def _cores(work: int, platform: Platform) -> int:
    return platform.vector_cores if platform.rules == "ascend" else cores_for(work, platform)


def _tile(floats_per_pixel: int, platform: Platform) -> int:
    """As many pixels as fill a third of the fast memory; weights and input stream through the rest."""
    fitting = platform.fast_memory // (3 * 4 * max(1, floats_per_pixel))
    return min(_LARGEST_TILE, max(_SMALLEST_TILE, fitting - fitting % _TILE_STEP))


def _plan_regions(g: Geometry, cores: int, tile: int) -> RegionPlan:
    """Equal numbers of regions per core, as square as can be: a sample on a border is computed on both sides."""
    per_image = cores // math.gcd(g.batch, cores) if g.batch < 8 * cores else 1

    def most_samples(rows: int) -> int:
        return (ceil_div(g.height, rows) + 1) * (ceil_div(g.width, per_image // rows) + 1)

    rows = min((rows for rows in range(per_image, 0, -1) if per_image % rows == 0), key=most_samples)
    rows, columns = max(1, min(rows, g.height)), max(1, min(per_image // rows, g.width))
    return RegionPlan("input region", even_shares(g.batch * rows * columns, cores), tile, rows, columns)
