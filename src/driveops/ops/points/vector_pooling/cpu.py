"""The searches of `searches.py`.

Neighbours are listed in two passes. The first only counts, which tells each query where to write in the second, and
whether its neighbours are so common that reading the scan in order is quicker than sorting what the tree finds.
"""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.cpu.kernel import Share, kernel
from driveops.cpu.vector import (
    Buffer,
)
from driveops.ops.points.cpu_index_set import IndexSet, make_empty, scratch_for_indices
from driveops.ops.points.cpu_tree import (
    NO_POINT,
    point_at,
    scan_of,
    scan_sizes,
)
from driveops.ops.points.vector_pooling import plan as cpu_plan
from driveops.ops.points.vector_pooling.cpu_scene import (
    Scene,
    add_neighbours,
    common_from,
    count_cells,
    count_neighbours,
    describe_scene,
    locate,
    lower_firsts,
    read_in_order,
    take_rows,
)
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
    plan = cpu_plan.first_in_cells(settings.current_platform(), points, queries)
    scene = describe_scene(points, queries, counts, query_counts, make_cube(points, radius, ball, grid, spills))
    _take_first(plan, scene, *output)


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
    plan = cpu_plan.cube_neighbours(settings.current_platform(), points, queries)
    scene = describe_scene(points, queries, counts, query_counts, make_cube(points, radius, ball, grid, spills))
    seen = memory.empty(scene.queries.total, torch.int64)
    _count(plan, scene, max_points, seen)
    kept = seen.clamp(max=max_points)
    rows, starts, cells, offsets = allocate_neighbours(int(kept.sum()), queries, locates)
    starts[0] = 0
    torch.cumsum(kept, 0, out=starts[1:])
    _list(plan, scene, seen, starts, rows, scratch_for_indices(largest=max(scan_sizes(scene.cloud), default=0)))
    if locates:
        _locate(plan, scene, starts, rows, cells, offsets)
    return rows, starts, cells, offsets


@kernel
def _take_first(share: Share, scene: Scene, firsts: Buffer, offsets: Buffer) -> None:
    """Fills each query's row of (M, G) `firsts` and of (M, G, 3) `offsets`."""
    cells = count_cells(scene.cube)
    scan = 0
    for query in range(share.start, share.stop):
        scan = scan_of(scene.queries, query, scan)
        centre = point_at(scene.queries, query)
        lowest = firsts + query * cells
        for cell in range(cells):
            lowest[cell] = NO_POINT
        lower_firsts(scene, scan, centre, lowest)
        for cell in range(cells):
            row = -1 if lowest[cell] == NO_POINT else scene.cloud.bounds[scan] + lowest[cell]
            lowest[cell] = row
            point = point_at(scene.cloud, row) if row >= 0 else centre
            for axis in range(3):
                offsets[3 * (query * cells + cell) + axis] = point[axis] - centre[axis] if row >= 0 else 0


@kernel
def _count(share: Share, scene: Scene, max_points: int, seen: Buffer) -> None:
    """Fills (M,) `seen` with each query's neighbours. It may stop once they are common, and `max_points` too."""
    scan = 0
    for query in range(share.start, share.stop):
        scan = scan_of(scene.queries, query, scan)
        enough = max(max_points, common_from(scene.cloud, scan))
        seen[query] = count_neighbours(scene, scan, point_at(scene.queries, query), enough)


@kernel
def _list(share: Share, scene: Scene, seen: Buffer, starts: Buffer, rows: Buffer, hits: IndexSet) -> None:
    """Fills each query's run of (E,) `rows`, which (M + 1,) `starts` bound."""
    make_empty(hits)
    scan = 0
    for query in range(share.start, share.stop):
        scan = scan_of(scene.queries, query, scan)
        centre = point_at(scene.queries, query)
        run = rows + starts[query]
        length = starts[query + 1] - starts[query]
        if seen[query] >= common_from(scene.cloud, scan):
            read_in_order(scene, scan, centre, run, length)
        elif length:
            add_neighbours(scene, scan, centre, NO_POINT, hits)
            take_rows(scene, scan, hits, run, length)


@kernel
def _locate(share: Share, scene: Scene, starts: Buffer, rows: Buffer, cells: Buffer, offsets: Buffer) -> None:
    """Fills (E,) `cells` and (E, 3) `offsets` for the `rows`."""
    for query in range(share.start, share.stop):
        start = starts[query]
        length = starts[query + 1] - start
        first_cell = query * count_cells(scene.cube)
        locate(
            scene, point_at(scene.queries, query), rows + start, length, first_cell, cells + start, offsets + 3 * start
        )
