"""The voxel grid, in the f32 arithmetic that every backend must agree on."""

import functools
import math
from typing import NamedTuple

from torch import Tensor

from driveops.core import checks
from driveops.core.checks import LARGEST_INT

ANY_GRID = {"voxel_size": [1.0] * 3, "point_range": [0.0] * 3 + [1.0] * 3}  # It stands in for one not yet known.

_SIGNIFICANT_BITS = 24
_SMALLEST_EXPONENT = -125  # As `frexp` counts. Below it, f32 has fewer bits.
_ROUNDS_TO_INFINITY = 2.0**128 - 2.0**103


class Grid(NamedTuple):
    """Each field is in (x, y, z) order. The floats, and the cell counts too, are exact in f32."""

    low: tuple[float, ...]
    voxel: tuple[float, ...]
    cells: tuple[int, ...]


class Convention(NamedTuple):
    """How another library's cells differ. Each field is 0 or 1."""

    reverses_axes: int = 0  # They are (z, y, x).
    by_reciprocal: int = 0  # It multiplies by the f32 reciprocal of the voxel size.


NATIVE = Convention()


def measure_grid(voxel_size: tuple[float, ...], point_range: tuple[float, ...]) -> Grid:
    """In Python's own arithmetic, which Dynamo can follow. Rounding each f64 result to f32 gives f32's result."""
    if len(voxel_size) != 3 or len(point_range) != 6:
        raise ValueError(f"voxel_size must hold 3 numbers and point_range 6, got {voxel_size} and {point_range}")
    voxel = tuple([_as_f32(size) for size in voxel_size])
    lows = tuple([_as_f32(low) for low in point_range[:3]])
    highs = tuple([_as_f32(high) for high in point_range[3:]])
    if not all(0 < size < math.inf for size in voxel):
        raise ValueError(f"voxel_size must be positive and finite in float32, got {voxel_size}")
    if not all(-math.inf < low < high < math.inf for low, high in zip(lows, highs, strict=True)):
        raise ValueError(f"point_range must be three finite lower bounds, then three larger ones; got {point_range}")
    quotients = [_as_f32(_as_f32(high - low) / size) for low, high, size in zip(lows, highs, voxel, strict=True)]
    if not all(0.5 <= quotient <= LARGEST_INT for quotient in quotients):
        raise ValueError(
            f"voxel_size must divide point_range {point_range} into 1 to {LARGEST_INT} cells a side, got {voxel_size}"
        )
    return Grid(lows, voxel, tuple([math.floor(quotient + 0.5) for quotient in quotients]))


make_grid = functools.lru_cache(maxsize=256)(measure_grid)


def _as_f32(value: float) -> float:
    """The nearest f32, with ties to even."""
    if not 0 < abs(value) < _ROUNDS_TO_INFINITY:
        return value * math.inf if value else value
    _, exponent = math.frexp(value)
    step = 2.0 ** (max(exponent, _SMALLEST_EXPONENT) - _SIGNIFICANT_BITS)
    return round(value / step) * step


def check_voxel_memory(voxels: int, max_points: int, points: Tensor) -> None:
    checks.fits_memory(f"max_points = {max_points:,} for {voxels:,} voxels", voxels * max_points * points[:1].nbytes)
