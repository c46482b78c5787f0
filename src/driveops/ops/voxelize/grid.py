"""The voxel grid, in the f32 arithmetic that every backend must agree on."""

import functools
import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from driveops.core import checks, dynamo
from driveops.core.checks import LARGEST_INT

ANY_GRID = {"voxel_size": [1.0] * 3, "point_range": [0.0] * 3 + [1.0] * 3}  # It stands in for one not yet known.


class Grid(NamedTuple):
    """Each field is in (x, y, z) order. The floats, and the cell counts too, are exact in f32."""

    low: tuple[float, ...]
    voxel: tuple[float, ...]
    cells: tuple[int, ...]


@functools.lru_cache(maxsize=256)
@dynamo.untraced
def make_grid(voxel_size: tuple[float, ...], point_range: tuple[float, ...]) -> Grid:
    if len(voxel_size) != 3 or len(point_range) != 6:
        raise ValueError(f"voxel_size must hold 3 numbers and point_range 6, got {voxel_size} and {point_range}")
    with np.errstate(all="ignore"):
        voxel, limits = np.array(voxel_size, np.float32), np.array(point_range, np.float32)
        quotients = (limits[3:] - limits[:3]) / voxel
    if not (np.isfinite(voxel).all() and (voxel > 0).all()):
        raise ValueError(f"voxel_size must be positive and finite in float32, got {voxel_size}")
    if not (np.isfinite(limits).all() and (limits[3:] > limits[:3]).all()):
        raise ValueError(f"point_range must be three finite lower bounds, then three larger ones; got {point_range}")
    if not all(0.5 <= quotient <= LARGEST_INT for quotient in quotients.tolist()):
        raise ValueError(
            f"voxel_size must divide point_range {point_range} into 1 to {LARGEST_INT} cells a side, got {voxel_size}"
        )
    cells = tuple(math.floor(quotient + 0.5) for quotient in quotients.tolist())
    return Grid(tuple(limits[:3].tolist()), tuple(voxel.tolist()), cells)


def check_voxel_memory(voxels: int, max_points: int, points: Tensor) -> None:
    checks.fits_memory(f"max_points = {max_points:,} for {voxels:,} voxels", voxels * max_points * points[:1].nbytes)
