"""Where a map lies, and how a box is coded on it.

A box (x, y, z, dx, dy, dz, yaw, extras…) has the code (u, v, z, ln dx, ln dy, ln dz, sin yaw, cos yaw, extras…), where
u and v are its centre's place within its cell, from 0 to 1.
"""

from collections.abc import Sequence
from typing import Any

from driveops.core import checks
from driveops.core.symbols import holds

BOX_COLUMNS = 7
CODE_COLUMNS = 8
FAR = 2**30  # Cells and radii stop here, so that their sums fit 32 bits.
LONGEST_SIDE = 2**24  # f32 counts cells exactly up to here.
ANY_RANGE = [0.0, 0.0, 1.0, 1.0]  # It stands in for one not yet known.

_LARGEST = 1e30  # Well within f32.


def read_range(point_range: Any) -> tuple[float, ...]:
    """The lower x and y and the upper x and y, of a range in three dimensions."""
    low_x, low_y, _, high_x, high_y, _ = checks.floats("point_range", point_range, 6)
    return low_x, low_y, high_x, high_y


def check_range(bounds: Sequence[float]) -> None:
    def is_span(low: float, high: float) -> bool:
        return abs(low) < _LARGEST and 1 / _LARGEST < high - low < _LARGEST

    if len(bounds) != 4 or not all(map(is_span, bounds[:2], bounds[2:])):
        raise ValueError(f"point_range must have finite lower bounds of x and y, then larger ones; got {tuple(bounds)}")


def check_sides(name: str, width: int, height: int) -> None:
    if not (holds(width <= LONGEST_SIDE) and holds(height <= LONGEST_SIDE)):
        raise ValueError(f"{name} must have at most {LONGEST_SIDE} cells a side, got {width} × {height}")


def cell_size(bounds: Sequence[float], width: int, height: int) -> tuple[float, float]:
    return (bounds[2] - bounds[0]) / max(1, width), (bounds[3] - bounds[1]) / max(1, height)
