from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, floor, interleave, lanes, load, load_strided, load_triples, store, where
from driveops.ops._shared.voxel_grid.grid import Grid, make_grid
from driveops.ops._shared.voxel_grid.plan import plan_points


def dynamic_voxelize(cells: Tensor, points: Tensor, voxel_size: list[float], point_range: list[float]) -> None:
    plan = plan_points(points.shape[0], settings.current_platform())
    _voxelize(plan, make_grid(tuple(voxel_size), tuple(point_range)), points, *points.stride(), cells)


@kernel
def _voxelize(share: Share, grid: Grid, points: Buffer, point_stride: int, axis_stride: int, cells: Buffer) -> None:
    """Each lane is a point."""
    step, first = lanes(points), share.start
    if axis_stride == 1 and point_stride > 0:
        while first + step < share.stop:  # Never the last point, which may have no fourth element.
            x, y, z = load_triples(points, first * point_stride, point_stride)
            store(cells, 3 * first, _cells(grid, x, y, z))
            first += step
    elif point_stride == 1:
        while first + step <= share.stop:
            x, y, z = load(points, first), load(points, first + axis_stride), load(points, first + 2 * axis_stride)
            store(cells, 3 * first, _cells(grid, x, y, z))
            first += step
    while first < share.stop:
        count, at = share.stop - first, first * point_stride
        x = load_strided(points, at, point_stride, count)
        y = load_strided(points, at + axis_stride, point_stride, count)
        z = load_strided(points, at + 2 * axis_stride, point_stride, count)
        store(cells, 3 * first, _cells(grid, x, y, z), 3 * count)
        first += step


@inline
def _cells(grid: Grid, x: Vector, y: Vector, z: Vector) -> Vector:
    """Rows of three, as they are stored."""
    (x, x_inside), (y, y_inside), (z, z_inside) = _cell(grid, 0, x), _cell(grid, 1, y), _cell(grid, 2, z)
    inside = x_inside & y_inside & z_inside
    return interleave(where(inside, x, -1.0), where(inside, y, -1.0), where(inside, z, -1.0))


@inline
def _cell(grid: Grid, axis: int, position: Vector) -> tuple[Vector, Vector]:
    """The cell, still as a float, and whether it is in the grid. NaN and infinities are not."""
    cell = floor((position - grid.low[axis]) / grid.voxel[axis])
    return cell, (cell >= 0) & (cell < grid.cells[axis])
