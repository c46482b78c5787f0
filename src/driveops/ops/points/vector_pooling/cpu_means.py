"""The means of all cells in one pass, when no gradient needs the list of every query's neighbours.

A query lists its own in scratch, sorts them by cell and sums them as SUM_LINKS would, so the bits are the same.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, cast, clear, fma, lanes, load, splat, store
from driveops.ops.points.cpu_index_set import IndexSet, make_empty, scratch_for_indices, take_lowest
from driveops.ops.points.cpu_tree import Point, point_at, scan_of, scan_sizes
from driveops.ops.points.vector_pooling import plan as cpu_plan
from driveops.ops.points.vector_pooling.cpu_scene import (
    Scene,
    add_neighbours,
    common_from,
    count_cells,
    describe_scene,
    locate,
    read_in_order,
    take_rows,
)
from driveops.ops.points.vector_pooling.reference import make_cube
from driveops.ops.points.vector_pooling.searches import Search

_BLOCK = 64  # Terms that are summed before they join the total.


class Means(NamedTuple):
    features: Buffer  # (M·G, C)
    offsets: Buffer  # (M·G, 3)
    counts: Buffer  # (M·G,)


class Lists(NamedTuple):
    """One core's scratch, for one query's neighbours."""

    hits: IndexSet
    rows: Buffer  # (neighbours,), rising;
    cells: Buffer  # their cells,
    offsets: Buffer  # and their (neighbours, 3) offsets.
    sorted_places: Buffer  # (neighbours,): cell after cell, their places in those lists,
    sorted_rows: Buffer  # and their rows.
    ends: Buffer  # (G,): where each cell's run of these stops.


def average_cells(output: tuple[Tensor, Tensor, Tensor], search: Search, features: Tensor, most: int) -> None:
    """Fills the three `Means`, from (…, N, C) features."""
    points, queries, counts, query_counts, radius, ball, grid, spills = search
    scene = describe_scene(points, queries, counts, query_counts, make_cube(points, radius, ball, grid, spills))
    longest = max(scan_sizes(scene.cloud), default=0)
    room = min(most, longest)
    integers: Any = Scratch(room, torch.int64)  # Each mention of a scratch is a buffer of its own.
    lists = Lists(
        hits=scratch_for_indices(largest=longest),
        rows=integers,
        cells=integers,
        offsets=Scratch(3 * room, compute_dtype(points.dtype)),  # type: ignore[arg-type]
        sorted_places=integers,
        sorted_rows=integers,
        ends=Scratch(math.prod(grid), torch.int64),  # type: ignore[arg-type]
    )
    plan = cpu_plan.cube_neighbours(settings.current_platform(), points, queries)
    _average(plan, scene, features.contiguous(), features.shape[-1], room, lists, Means(*output))  # type: ignore[arg-type]


@kernel
def _average(
    share: Share, scene: Scene, features: Buffer, channels: int, most: int, lists: Lists, means: Means
) -> None:
    """Fills the cells of the share's queries."""
    make_empty(lists.hits)
    cells = count_cells(scene.cube)
    scan = 0
    for query in range(share.start, share.stop):
        scan = scan_of(scene.queries, query, scan)
        centre = point_at(scene.queries, query)
        length = _list_rows(scene, scan, centre, most, lists)
        locate(scene, centre, lists.rows, length, 0, lists.cells, lists.offsets)
        first = query * cells
        own = Means(means.features + first * channels, means.offsets + 3 * first, means.counts + first)
        _sort_by_cell(lists, length, cells, own.counts)
        _average_sorted(lists, cells, features, channels, own)


@inline
def _list_rows(scene: Scene, scan: int, centre: Point, most: int, lists: Lists) -> int:
    """Those of up to `most` of the first neighbours. Says how many."""
    common = common_from(scene.cloud, scan)
    if add_neighbours(scene, scan, centre, common, lists.hits) < common:
        return take_rows(scene, scan, lists.hits, lists.rows, most)
    take_lowest(lists.hits, 0, lists.rows)
    return read_in_order(scene, scan, centre, lists.rows, most)


@inline
def _sort_by_cell(lists: Lists, length: int, cells: int, counts: Buffer) -> None:
    """A stable counting sort, which also fills the (G,) `counts`."""
    clear(counts, cells)
    for place in range(length):
        counts[lists.cells[place]] += 1
    earlier = 0
    for cell in range(cells):
        lists.ends[cell] = earlier
        earlier += counts[cell]
    for place in range(length):
        cell = lists.cells[place]
        lists.sorted_places[lists.ends[cell]] = place
        lists.sorted_rows[lists.ends[cell]] = lists.rows[place]
        lists.ends[cell] += 1


@inline
def _average_sorted(lists: Lists, cells: int, features: Buffer, channels: int, means: Means) -> None:
    """Each term of the features is divided, since a sum may overflow a half type."""
    for cell in range(cells):
        count = means.counts[cell]
        start = lists.ends[cell] - count
        weight = cast(features, 1) / cast(features, max(count, 1))
        for channel in range(0, channels, lanes(features)):
            mean = _sum_rows(features, channels, channel, lists.sorted_rows + start, count, weight)
            store(means.features, cell * channels + channel, mean, channels - channel)
        for axis in range(0, 3, lanes(lists.offsets)):
            total = _sum_rows(lists.offsets, 3, axis, lists.sorted_places + start, count, 1.0)
            store(means.offsets, 3 * cell + axis, total / max(count, 1), 3 - axis)


@inline
def _sum_rows(values: Buffer, width: int, column: int, rows: Buffer, count: int, weight: float) -> Vector:
    """Of a vector of columns of `count` rows, each times the weight."""
    total = splat(values, 0.0)
    for first in range(0, count, _BLOCK):
        block_sum = splat(values, 0.0)
        for member in range(first, min(first + _BLOCK, count)):
            block_sum = fma(load(values, rows[member] * width + column, width - column), weight, block_sum)
        total += block_sum
    return total
