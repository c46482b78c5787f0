from driveops.core.plan import MICRO_KERNEL_ROWS, Plan, cached, ceil_div, cores_for, even_shares
from driveops.core.platform import Platform
from driveops.ops.dense_conv.geometry import Sizes

POSITIONS = 16  # Of a 4×4 patch, each of which has a product of its own.

_SMALLEST_TILE = 24
_LARGEST_TILE = 96
_PRODUCTS_PER_ELEMENT = 32  # Multiply-adds that take as long as streaming one element.
_FEWEST_PATCHES = 64
_FEWEST_PATCH_CHANNELS = 16


def uses_patches(sizes: Sizes) -> bool:
    """Whether Winograd's form pays: its transforms need enough channels, and the weight's enough pixels."""
    is_3_by_3 = sizes.kernel_height == sizes.kernel_width == 3
    has_no_gaps = sizes.stride_y == sizes.stride_x == sizes.dilation_y == sizes.dilation_x == 1
    is_large = sizes.channels >= _FEWEST_PATCH_CHANNELS and count_patches(sizes) >= _FEWEST_PATCHES
    return is_3_by_3 and has_no_gaps and is_large


def count_patches(sizes: Sizes) -> int:
    return sizes.images * ceil_div(sizes.out_height, 2) * ceil_div(sizes.out_width, 2)


@cached
def for_pixels(platform: Platform, sizes: Sizes) -> Plan:
    depth = sizes.kernel_height * sizes.kernel_width * sizes.channels
    columns = sizes.outputs * sizes.upsampling**2
    places = sizes.images * sizes.out_height * sizes.out_width
    return _divide(platform, "pixel", places, depth + columns, depth * columns)


@cached
def for_patches(platform: Platform, sizes: Sizes, panel_width: int) -> Plan:
    floats = POSITIONS * (sizes.channels + panel_width)
    return _divide(platform, "patch", count_patches(sizes), floats, POSITIONS * sizes.channels * sizes.outputs)


def _divide(platform: Platform, unit: str, units: int, floats_per_unit: int, products_per_unit: int) -> Plan:
    """A tile's operands take half of the fast memory. The weight passes through the rest."""
    fitting = platform.fast_memory // 2 // (4 * floats_per_unit)
    tile = min(_LARGEST_TILE, max(_SMALLEST_TILE, fitting - fitting % MICRO_KERNEL_ROWS))
    cores = cores_for(units * products_per_unit // _PRODUCTS_PER_ELEMENT, platform)
    return Plan(unit, even_shares(units, cores, multiple=MICRO_KERNEL_ROWS), tile)
