"""Brute force. On each axis a point's cell is ⌊(offset + radius) / side⌋, with each step rounded, on every backend."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype
from driveops.ops._shared import scans
from driveops.ops._shared.ranking import row_chunks
from driveops.ops.points.reference import rounded, squared, squared_distances


class Cube(NamedTuple):
    """What lies round each query. The floats are rounded as the coordinates are."""

    radius: float
    high: float  # The largest squared distance.
    side_x: float  # Of a cell.
    side_y: float
    side_z: float
    cells_x: int
    cells_y: int
    cells_z: int
    spills: int


def make_cube(points: Tensor, radius: float, ball: bool, grid: Sequence[int], spills: bool) -> Cube:
    radius = rounded(points, radius)
    high = squared(points, radius)[0] if ball else math.inf
    side_x, side_y, side_z = (rounded(points, 2 * radius / cells) for cells in grid)
    return Cube(radius, high, side_x, side_y, side_z, grid[0], grid[1], grid[2], int(spills))


def allocate_neighbours(total: int, queries: Tensor, locates: bool) -> tuple[Tensor, ...]:
    """The outputs of `cube_neighbours`."""
    _check_total(total)
    located = total if locates else 0
    rows = queries.new_empty(total, dtype=torch.int64)
    starts = rows.new_empty(math.prod(queries.shape[:-1]) + 1)
    return rows, starts, rows.new_empty(located), queries.new_empty((located, 3), dtype=compute_dtype(queries.dtype))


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
    cube = make_cube(points, radius, ball, grid, spills)
    xyz = scans.coordinates(points)
    centres = scans.coordinates(queries)
    pairs = [points.new_empty((0, 2), dtype=torch.int64)]
    total = 0
    for chunk, scan in _each_chunk(points, queries, counts, query_counts):
        inside = _is_inside(xyz[:, None, scan], centres[:, chunk, None], cube)
        pairs.append((inside & (inside.cumsum(dim=1) <= max_points)).nonzero())
        pairs[-1][:, 0] += chunk.start
        pairs[-1][:, 1] += scan.start
        total += len(pairs[-1])
        _check_total(total)
    query, row = torch.cat(pairs).T.contiguous()
    rows, starts, cells, offsets = allocate_neighbours(total, queries, locates)
    rows.copy_(row)
    starts.copy_(torch.searchsorted(query, torch.arange(len(starts), device=query.device)))
    if locates:
        offsets.copy_((xyz[:, row] - centres[:, query]).T)
        cells.copy_(query * math.prod(grid) + _cells_of(offsets, cube))
    return rows, starts, cells, offsets


def first_in_cells(
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    radius: float,
    ball: bool,
    grid: list[int],
    spills: bool,
) -> list[Tensor]:
    cube = make_cube(points, radius, ball, grid, spills)
    xyz = scans.coordinates(points)
    centres = scans.coordinates(queries)
    firsts = torch.full((centres.shape[1], math.prod(grid)), -1, device=points.device)
    for chunk, scan in _each_chunk(points, queries, counts, query_counts):
        query, point = _is_inside(xyz[:, None, scan], centres[:, chunk, None], cube).nonzero().unbind(1)
        rows = point + scan.start
        cells = query * firsts.shape[1] + _cells_of((xyz[:, rows] - centres[:, query + chunk.start]).T, cube)
        firsts[chunk].view(-1).scatter_reduce_(0, cells, rows, "amin", include_self=False)
    padded = torch.nn.functional.pad(xyz, (0, 1))
    return [firsts, (padded[:, firsts] - centres[..., None]).where(firsts >= 0, 0).movedim(0, -1)]


def three_nearest_in_runs(points: Tensor, targets: Tensor, rows: Tensor, spans: Tensor) -> list[Tensor]:
    xyz = torch.nn.functional.pad(scans.coordinates(points), (0, 1), value=math.nan)  # The last stands for no point.
    rows = torch.nn.functional.pad(rows.long().where((rows >= 0) & (rows < len(points)), -1), (0, 1), value=-1)
    starts, lengths = spans.long().clamp(0, len(rows) - 1).unbind(1)
    places = torch.arange(max(3, int(lengths.max()) if len(spans) else 0), device=points.device)
    nearest = targets.new_empty(targets.shape, dtype=xyz.dtype)
    found = targets.new_empty(targets.shape, dtype=torch.int64)
    for chunk in row_chunks(0, len(targets), targets.shape[1] * len(places)):
        entries = (starts[chunk, None] + places).clamp(max=len(rows) - 1)
        runs = rows[entries].where(places < lengths[chunk, None], -1)[:, None]
        squares = squared_distances(xyz[:, runs], targets[chunk].detach().to(xyz.dtype).movedim(2, 0)[..., None])
        ordered, order = (each[..., :3] for each in squares.where(squares < math.inf, math.inf).sort(stable=True))
        exists = ordered < math.inf
        taken = runs.expand_as(squares).gather(2, order).where(exists, -1)
        nearest[chunk] = ordered.where(exists, ordered[..., :1])
        found[chunk] = taken.where(exists, taken[..., :1])
    return [nearest, found]


def _check_total(total: int) -> None:
    checks.fits_memory("every point round every query", 40 * total)


def _each_chunk(
    points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None
) -> Iterator[tuple[slice, slice]]:
    """Some queries, and the rows of their scan."""
    point_spans = itertools.pairwise(scans.bounds(points, counts).tolist())
    query_spans = itertools.pairwise(scans.bounds(queries, query_counts).tolist())
    for (start, stop), (query_start, query_stop) in zip(point_spans, query_spans, strict=True):
        for chunk in row_chunks(query_start, query_stop, stop - start):
            yield chunk, slice(start, stop)


def _is_inside(xyz: Tensor, centres: Tensor, cube: Cube) -> Tensor:
    """From (3, …) coordinates."""
    inside = ((xyz - centres).abs() <= cube.radius).all(dim=0)
    return inside if cube.high == math.inf else inside & (squared_distances(xyz, centres) <= cube.high)


def _cells_of(offsets: Tensor, cube: Cube) -> Tensor:
    """(E,), each in its own query's grid, from (E, 3) offsets."""
    cells = offsets.new_zeros(len(offsets), dtype=torch.int64)
    grid = (cube.cells_x, cube.cells_y, cube.cells_z)
    for offset, side, size in zip(offsets.T, (cube.side_x, cube.side_y, cube.side_z), grid, strict=True):
        # A tensor divides exactly on every device, but a number does not.
        position = (offset + cube.radius) / offset.new_full((1,), side)
        cells = cells * size + position.nan_to_num(0).clamp(0, size).long().clamp(max=size - 1 + cube.spills)
    return cells.clamp(max=math.prod(grid) - 1)
