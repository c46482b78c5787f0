import numpy as np
from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, floor, interleave, lanes, load, load_strided, load_triples, store, where
from driveops.ops._shared.voxel_grid import plan as cpu_plan
from driveops.ops._shared.voxel_grid.grid import NATIVE, Convention, Grid, make_grid


def dynamic_voxelize(
    cells: Tensor, points: Tensor, voxel_size: list[float], point_range: list[float], convention: Convention = NATIVE
) -> None:
    plan = cpu_plan.dynamic_voxelize(settings.current_platform(), points)
    grid = make_grid(tuple(voxel_size), tuple(point_range))
    point_stride, axis_stride = points.stride()
    _voxelize(plan, grid, convention, points, point_stride, axis_stride, cells)


@kernel
def _voxelize(
    share: Share, grid: Grid, convention: Convention, points: Buffer, point_stride: int, axis_stride: int, cells: Buffer
) -> None:
    """Fills (N, 3) `cells` from (N, F) `points`. Each lane is a point, and the two usual layouts have quicker loads."""
    step = lanes(points)
    first = share.start
    if axis_stride == 1 and point_stride > 0:  # Each point is contiguous.
        while first + step < share.stop:  # Never the last point, which may have no fourth element.
            x, y, z = load_triples(points, first * point_stride, point_stride)
            store(cells, 3 * first, _cells(grid, convention, x, y, z))
            first += step
    elif point_stride == 1:  # Each axis is contiguous.
        while first + step <= share.stop:
            x = load(points, first)
            y = load(points, first + axis_stride)
            z = load(points, first + 2 * axis_stride)
            store(cells, 3 * first, _cells(grid, convention, x, y, z))
            first += step
    while first < share.stop:  # Any other layout, and the last few points of those two.
        count = share.stop - first
        at = first * point_stride
        x = load_strided(points, at, point_stride, count)
        y = load_strided(points, at + axis_stride, point_stride, count)
        z = load_strided(points, at + 2 * axis_stride, point_stride, count)
        store(cells, 3 * first, _cells(grid, convention, x, y, z), 3 * count)
        first += step


@inline
def _cells(grid: Grid, convention: Convention, x: Vector, y: Vector, z: Vector) -> Vector:
    """The points' cells in rows of three, as they are stored; −1 three times for a point outside the grid."""
    cell_x, x_inside = _cell(grid, convention, 0, x)
    cell_y, y_inside = _cell(grid, convention, 1, y)
    cell_z, z_inside = _cell(grid, convention, 2, z)
    inside = x_inside & y_inside & z_inside
    if convention.reverses_axes:
        cell_x, cell_z = cell_z, cell_x
    return interleave(where(inside, cell_x, -1.0), where(inside, cell_y, -1.0), where(inside, cell_z, -1.0))


@inline
def _cell(grid: Grid, convention: Convention, axis: int, position: Vector) -> tuple[Vector, Vector]:
    """The cell, still as a float, and whether it is in the grid. NaN and infinities are not."""
    offset = position - grid.low[axis]
    if convention.by_reciprocal:
        reciprocal = np.float32(1) / np.float32(grid.voxel[axis])
        cell = floor(offset * reciprocal)  # type: ignore[operator]
    else:
        cell = floor(offset / grid.voxel[axis])
    return cell, (cell >= 0) & (cell < grid.cells[axis])
