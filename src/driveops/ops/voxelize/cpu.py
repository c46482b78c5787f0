from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, floor, interleave, lanes, load, load_strided, store, where
from driveops.ops.voxelize.grid import Grid, make_grid
from driveops.ops.voxelize.plan import plan_points


def dynamic_voxelize(cells: Tensor, points: Tensor, voxel_size: list[float], point_range: list[float]) -> None:
    plan = plan_points(points.shape[0], settings.current_platform())
    _voxelize(plan, make_grid(tuple(voxel_size), tuple(point_range)), points, *points.stride(), cells)


@kernel
def _voxelize(share: Share, grid: Grid, points: Buffer, point_stride: int, axis_stride: int, cells: Buffer) -> None:
    """Each lane is a point."""
    for first in range(share.start, share.stop, lanes(points)):
        count = share.stop - first
        xs = points + first * point_stride
        ys, zs = xs + axis_stride, xs + 2 * axis_stride
        if point_stride == 1:
            x, y, z = load(xs, 0, count), load(ys, 0, count), load(zs, 0, count)
        else:
            x = load_strided(xs, 0, point_stride, count)
            y = load_strided(ys, 0, point_stride, count)
            z = load_strided(zs, 0, point_stride, count)
        x, x_inside = _cell(grid, 0, x)
        y, y_inside = _cell(grid, 1, y)
        z, z_inside = _cell(grid, 2, z)
        inside = x_inside & y_inside & z_inside
        rows = interleave(where(inside, x, -1.0), where(inside, y, -1.0), where(inside, z, -1.0))
        store(cells, 3 * first, rows, 3 * count)


@inline
def _cell(grid: Grid, axis: int, position: Vector) -> tuple[Vector, Vector]:
    """The cell, still as a float, and whether it is in the grid. NaN and infinities are not."""
    cell = floor((position - grid.low[axis]) / grid.voxel[axis])
    return cell, (cell >= 0) & (cell < grid.cells[axis])
