"""A query reads its window of the table a line at a time. Most cells are empty, so it tests a vector of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, cast, flag_bits, lanes, load, lowest_bit
from driveops.ops.points.cpu_tree import Cloud, Point, make_cloud, point_at
from driveops.ops.points.voxel_search import plan as cpu_plan
from driveops.ops.points.voxel_search.reference import FAR_CELL, largest_square

_F32_INFINITY_BITS = 0x7F800000


class Table(NamedTuple):
    """Vectors hold only floats. A row's bits are those of a float that is at least 0, and the bits of −1 are NaN."""

    rows: Buffer
    as_floats: Buffer
    shape: tuple[int, ...]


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
    plan = cpu_plan.voxel_query(settings.current_platform(), points, queries, query_cells, table, reach)
    rows = (table if len(points) <= _F32_INFINITY_BITS else table.long()).contiguous()
    as_floats = rows.view(torch.float32 if rows.dtype is torch.int32 else torch.float64)
    _search(
        plan,
        make_cloud(points, None),
        make_cloud(queries, None),
        query_cells.contiguous(),
        Table(rows, as_floats, tuple(table.shape)),  # type: ignore[arg-type]
        tuple(reach),
        largest_square(points, radius),
        samples,
        output,
    )


@kernel
def _search(
    share: Share,
    cloud: Cloud,
    queries: Cloud,
    query_cells: Buffer,
    table: Table,
    reach: tuple[int, ...],
    high: float,
    samples: int,
    output: Buffer,
) -> None:
    """Fills each query's row of (M, samples) `output` with the points whose squared distance is at most `high`."""
    batch, depth, height, width = table.shape
    for query in range(share.start, share.stop):
        cell = query_cells + 4 * query
        centre = point_at(queries, query)
        found = output + query * samples
        count = 0
        if 0 <= cell[0] < batch:
            first_z, stop_z = _span(cell[1], reach[0], depth)
            first_y, stop_y = _span(cell[2], reach[1], height)
            first_x, stop_x = _span(cell[3], reach[2], width)
            for z in range(first_z, stop_z):
                for y in range(first_y, stop_y):
                    line = ((cell[0] * depth + z) * height + y) * width
                    count = _read_line(cloud, table, line + first_x, line + stop_x, centre, high, found, count, samples)
                if count == samples:
                    break
        for slot in range(count, samples):
            found[slot] = -1


@inline
def _span(cell: int, reach: int, size: int) -> tuple[int, int]:
    """Where a window starts and stops on one axis of the grid."""
    cell = min(max(cell, -FAR_CELL), FAR_CELL)
    return max(cell - reach, 0), min(cell + reach + 1, size)


@inline
def _read_line(
    cloud: Cloud, table: Table, start: int, stop: int, centre: Point, high: float, found: Buffer, count: int, room: int
) -> int:
    """Adds the hits in those cells to the `count` that are in `found`, until it is full. Gives the new count."""
    for first in range(start, stop, lanes(table.as_floats)):
        occupied = flag_bits(load(table.as_floats, first, stop - first, -1.0) >= 0)
        while occupied != 0 and count < room:
            row = table.rows[first + lowest_bit(occupied)]
            occupied = without_lowest_bit(occupied)
            if 0 <= row < cloud.total:
                square = _squared_distance(point_at(cloud, row), centre)
                found[count] = row  # A miss is overwritten, which costs less than a branch.
                count += square <= cast(cloud.xyz, high)
    return count


@inline
def _squared_distance(a: Point, b: Point) -> float:
    x = a[0] - b[0]
    y = a[1] - b[1]
    z = a[2] - b[2]
    return x * x + y * y + z * z
