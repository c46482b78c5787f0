"""Each query has a program, which reads its window of the table in blocks of consecutive cells."""

import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, program, split
from driveops.ops.points.gpu_clouds import coordinates, load_centre, load_points, squared_distances
from driveops.ops.points.gpu_search import append_hits, fill_out
from driveops.ops.points.voxel_search import gpu_plan
from driveops.ops.points.voxel_search.reference import FAR_CELL, largest_square

_FAR_CELL = tl.constexpr(FAR_CELL)


def voxel_query(
    output: Tensor,
    points: Tensor,
    queries: Tensor,
    query_cells: Tensor,
    table: Tensor,
    reach: list[int],
    radius: float,
    samples: int,
) -> None:
    _search_windows(
        gpu_plan.voxel_query(platform_of(points.device), points, queries),
        coordinates(points),
        len(points),
        queries,
        *queries.stride(),
        queries.shape[1],
        query_cells.contiguous(),
        table.contiguous(),
        *table.shape,
        *reach,
        largest_square(points, radius),
        samples,
        output,
    )


@kernel
def _search_windows(
    xyz: tl.tensor,
    total: Size,
    centres: tl.tensor,
    centre_stride: Size,
    axis_stride: Size,
    axes: Size,
    query_cells: tl.tensor,
    table: tl.tensor,
    batch: Size,
    depth: Size,
    height: Size,
    width: Size,
    reach_z: Size,
    reach_y: Size,
    reach_x: Size,
    high: tl.tensor,
    samples: Size,
    output: tl.tensor,
    CELLS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one query's row of (M, samples) `output` with the points whose squared distance is at most `high`."""
    query = program(INDEX)
    lane = tl.arange(0, CELLS)
    centre = load_centre(centres + query * centre_stride, axis_stride, axes)
    sample, is_in_batch = _span(query_cells + 4 * query, 0, batch, INDEX)
    first_z, planes = _span(query_cells + 4 * query + 1, reach_z, depth, INDEX)
    first_y, lines = _span(query_cells + 4 * query + 2, reach_y, height, INDEX)
    first_x, columns = _span(query_cells + 4 * query + 3, reach_x, width, INDEX)
    window = is_in_batch * planes * lines * columns
    found = output + query * samples
    start = tl.zeros_like(query)
    count = tl.zeros_like(query)
    while (start < window) & (count < samples):
        line, x = split(start + lane, columns)
        z, y = split(line, lines)
        cell = ((sample * depth + first_z + z) * height + first_y + y) * width + first_x + x
        row = tl.load(table + cell, mask=start + lane < window, other=-1)
        is_point = (row >= 0) & (row < total)
        hits = squared_distances(load_points(xyz, total, row.to(INDEX), is_point), centre) <= high
        count = append_hits(found, count, samples, hits, row)
        start += CELLS
    fill_out(found, count, samples, CELLS)


@triton.jit
def _span(cell_pointer: tl.tensor, reach: tl.tensor, size: tl.tensor, INDEX: tl.constexpr) -> tl.tuple:
    """Where a window starts on one axis of the grid, and how many cells it has there."""
    cell = tl.minimum(tl.maximum(tl.load(cell_pointer).to(tl.int64), -_FAR_CELL), _FAR_CELL)
    first = tl.minimum(tl.maximum(cell - reach, 0), size)
    stop = tl.maximum(tl.minimum(cell + reach + 1, size), first)
    return first.to(INDEX), (stop - first).to(INDEX)
