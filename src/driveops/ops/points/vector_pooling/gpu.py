"""By brute force: a query's program reads its scan in order, as `gpu_clouds` describes.

Neighbours are listed in two passes. The first only counts, which tells each query where to write in the second.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, program, split
from driveops.ops.points.gpu_clouds import (
    coordinates,
    describe_search,
    load_centre,
    load_points,
    scan_span,
    squared_distances,
)
from driveops.ops.points.vector_pooling import gpu_plan
from driveops.ops.points.vector_pooling.reference import allocate_neighbours, make_cube


def first_in_cells(
    output: list[Tensor],
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    radius: float,
    ball: bool,
    grid: list[int],
    spills: bool,
) -> None:
    plan = gpu_plan.first_in_cells(
        platform_of(points.device), points, queries, counts, query_counts, radius, ball, grid
    )
    search = describe_search(coordinates(points), points, queries, counts, query_counts)
    _take_first_in_cells(plan, *search, *make_cube(points, radius, ball, grid, spills), *output)


def cube_neighbours(
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    radius: float,
    ball: bool,
    grid: list[int],
    spills: bool,
    max_points: int,
    locates: bool,
) -> tuple[Tensor, ...]:
    plan = gpu_plan.cube_neighbours(platform_of(points.device), points, queries)
    search = describe_search(coordinates(points), points, queries, counts, query_counts)
    cube = make_cube(points, radius, ball, grid, spills)
    starts = points.new_zeros(plan.programs + 1, dtype=torch.int64)
    _list_neighbours(plan, *search, *cube, max_points, starts, None, None, None)
    rows, _, cells, offsets = allocate_neighbours(int(starts.cumsum_(0)[-1]), queries, locates)
    _list_neighbours(plan, *search, *cube, max_points, starts, rows, *((cells, offsets) if locates else (None, None)))
    return rows, starts, cells, offsets


class _Grid(NamedTuple):
    """`reference.Cube`, as far as it decides a point's cell."""

    radius: tl.tensor
    side_x: tl.tensor
    side_y: tl.tensor
    side_z: tl.tensor
    cells_x: tl.tensor
    cells_y: tl.tensor
    cells_z: tl.tensor
    spills: tl.tensor


@kernel
def _list_neighbours(
    xyz: tl.tensor,
    total: Size,
    per_scan: Size,
    centres: tl.tensor,
    centre_stride: Size,
    axis_stride: Size,
    axes: Size,
    queries_per_scan: Size,
    bounds: tl.tensor,
    query_bounds: tl.tensor,
    scans: Size,
    radius: tl.tensor,
    high: tl.tensor,
    side_x: tl.tensor,
    side_y: tl.tensor,
    side_z: tl.tensor,
    cells_x: Size,
    cells_y: Size,
    cells_z: Size,
    spills: Size,
    max_points: Size,
    starts: tl.tensor,
    rows: tl.tensor,
    cells: tl.tensor,
    offsets: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one query's run of (E,) `rows`, and if they are given, of (E,) `cells` and (E, 3) `offsets`.

    With no `rows`, it only leaves the run's length in the next query's entry of (M + 1,) `starts`.
    """
    query = program(INDEX)
    grid = _Grid(radius, side_x, side_y, side_z, cells_x, cells_y, cells_z, spills)
    first, count, _ = scan_span(query, per_scan, queries_per_scan, bounds, query_bounds, scans)
    centre = load_centre(centres + query * centre_stride, axis_stride, axes)
    if rows is None:
        entry = tl.zeros((), tl.int64)
        end = tl.cast(max_points, tl.int64)
    else:
        entry = tl.load(starts + query)
        end = tl.load(starts + query + 1)
    start = tl.zeros_like(query)
    while (start < count) & (entry < end):
        index = start + tl.arange(0, POINTS)
        inside, offset = _look(load_points(xyz, total, first + index, index < count), centre, radius, high)
        hits = tl.sum(inside.to(tl.int32))
        if rows is not None and hits > 0:
            place = entry + tl.cumsum(inside.to(tl.int32), axis=0) - 1
            kept = inside & (place < end)
            tl.store(rows + place, first + index, mask=kept)
            if cells is not None:
                first_cell = query.to(tl.int64) * cells_x * cells_y * cells_z
                tl.store(cells + place, first_cell + _cell_of(offset, grid, tl.int64), mask=kept)
                for axis in tl.static_range(3):
                    tl.store(offsets + 3 * place + axis, offset[axis], mask=kept)
        entry += hits
        start += POINTS
    if rows is None:
        tl.store(starts + query + 1, tl.minimum(entry, end))


@kernel
def _take_first_in_cells(
    xyz: tl.tensor,
    total: Size,
    per_scan: Size,
    centres: tl.tensor,
    centre_stride: Size,
    axis_stride: Size,
    axes: Size,
    queries_per_scan: Size,
    bounds: tl.tensor,
    query_bounds: tl.tensor,
    scans: Size,
    radius: tl.tensor,
    high: tl.tensor,
    side_x: tl.tensor,
    side_y: tl.tensor,
    side_z: tl.tensor,
    cells_x: Size,
    cells_y: Size,
    cells_z: Size,
    spills: Size,
    firsts: tl.tensor,
    offsets: tl.tensor,
    POINTS: tl.constexpr,
    CELLS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of one query's cells, in (M, G) `firsts` and (M, G, 3) `offsets`.

    Bit i of `vacant` says that its i-th cell has no point yet. Each round of the inner loop clears one.
    """
    grid = _Grid(radius, side_x, side_y, side_z, cells_x, cells_y, cells_z, spills)
    cells = tl.cast(cells_x, INDEX) * cells_y * cells_z
    query, block = split(program(INDEX), tl.cdiv(cells, CELLS))
    first, count, _ = scan_span(query, per_scan, queries_per_scan, bounds, query_bounds, scans)
    centre = load_centre(centres + query * centre_stride, axis_stride, axes)
    own_cells = tl.minimum(cells - block * CELLS, CELLS)
    slot = tl.arange(0, CELLS)
    lowest = tl.full((CELLS,), -1, INDEX)
    vacant = (tl.full((), 1, tl.int64) << own_cells) - 1
    start = tl.zeros_like(query)
    while (start < count) & (vacant != 0):
        index = start + tl.arange(0, POINTS)
        inside, offset = _look(load_points(xyz, total, first + index, index < count), centre, radius, high)
        if tl.max(inside.to(tl.int32)) > 0:
            cell = _cell_of(offset, grid, INDEX) - block * CELLS
            inside &= (cell >= 0) & (cell < CELLS)
            inside &= ((vacant >> tl.where(inside, cell, 0)) & 1) != 0
            taken = tl.min(tl.where(inside, cell, CELLS))
            while taken < CELLS:
                lowest = tl.where(slot == taken, tl.min(tl.where(inside & (cell == taken), index, count)), lowest)
                vacant -= tl.full((), 1, tl.int64) << taken
                taken = tl.min(tl.where(inside & (cell > taken), cell, CELLS))
        start += POINTS

    at = query * cells + block * CELLS + slot
    tl.store(firsts + at, tl.where(lowest >= 0, first + lowest, -1), mask=slot < own_cells)
    point = load_points(xyz, total, first + lowest, lowest >= 0)
    for axis in tl.static_range(3):
        tl.store(offsets + 3 * at + axis, tl.where(lowest >= 0, point[axis] - centre[axis], 0.0), mask=slot < own_cells)


@triton.jit
def _look(points: tl.tuple, centre: tl.tuple, radius: tl.tensor, high: tl.tensor) -> tl.tuple:
    """Which of the points are neighbours, and their offsets."""
    x = points[0] - centre[0]
    y = points[1] - centre[1]
    z = points[2] - centre[2]
    in_cube = (tl.abs(x) <= radius) & (tl.abs(y) <= radius) & (tl.abs(z) <= radius)
    return in_cube & (squared_distances(points, centre) <= high), (x, y, z)


@triton.jit
def _cell_of(offset: tl.tuple, grid: _Grid, DTYPE: tl.constexpr) -> tl.tensor:
    """In the query's own grid."""
    x = _cell_along(offset[0], grid.radius, grid.side_x, grid.cells_x - 1 + grid.spills).to(DTYPE)
    y = _cell_along(offset[1], grid.radius, grid.side_y, grid.cells_y - 1 + grid.spills).to(DTYPE)
    z = _cell_along(offset[2], grid.radius, grid.side_z, grid.cells_z - 1 + grid.spills).to(DTYPE)
    last = tl.cast(grid.cells_x, DTYPE) * grid.cells_y * grid.cells_z - 1
    return tl.minimum((x * grid.cells_y + y) * grid.cells_z + z, last)


@triton.jit
def _cell_along(offset: tl.tensor, radius: tl.tensor, side: tl.tensor, last: tl.tensor) -> tl.tensor:
    """From 0 to `last`, as a float that is still to be truncated. NaN gives 0."""
    position = tl.div_rn(offset + radius, tl.broadcast_to(tl.cast(side, tl.float32), offset.shape))
    return tl.where(position > 0, tl.minimum(position, tl.cast(last, tl.float32)), 0.0)
