from collections.abc import Sequence

from torch import Tensor

from driveops.core import checks, symbols
from driveops.core.catalogue import publish
from driveops.ops._shared.voxel_grid.grid import measure_grid
from driveops.ops._shared.voxel_grid.op import POINT_CELLS


def dynamic_voxelize(points: Tensor, voxel_size: Sequence[float], point_range: Sequence[float]) -> Tensor:
    """The cell of each point, ``floor((point − low) / voxel_size)``, by a true f32 division (f64 for f64 points).

    Autocast casts nothing, and there is no gradient.

    Args:
        points: (N, F), with x, y and z in the first three columns. Any strides are read without a copy.
        voxel_size: (x, y, z).
        point_range: (x, y, z) of the lower corner, then of the upper one.

    Returns:
        (N, 3) int32 cells in (x, y, z) order; (−1, −1, −1) for a point that is outside the grid or not finite.
    """
    checks.tensors(points=points)
    return POINT_CELLS.call(
        points, checks.floats("voxel_size", voxel_size, 3), checks.floats("point_range", point_range, 6)
    )


def voxel_grid_size(voxel_size: Sequence[float], point_range: Sequence[float]) -> tuple[int, int, int]:
    """The number of cells along x, y and z: the range divided by the voxel size in f32, with halves rounded up."""
    voxel_size = symbols.fixed(checks.floats("voxel_size", voxel_size, 3))
    point_range = symbols.fixed(checks.floats("point_range", point_range, 6))
    x, y, z = measure_grid(voxel_size, point_range).cells
    return x, y, z


publish(dynamic_voxelize, main=POINT_CELLS)
