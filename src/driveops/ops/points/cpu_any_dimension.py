"""Searches by brute force among points with any number of coordinates. Lanes run along the points."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, memory, settings
from driveops.core.plan import MOST_LANES, Plan, streaming_plan
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, flag_bits, lanes, load, lowest_bit, splat, store
from driveops.ops._shared import scans
from driveops.ops.points import any_dimension
from driveops.ops.points.cpu_edges import list_pairs

_VECTORS = 4  # Of points in a block, so that their sums overlap.
_LARGEST_BLOCK = _VECTORS * MOST_LANES


class _Search(NamedTuple):
    columns: Buffer  # (axes, pitch): the points, and room to read a whole block from the last.
    pitch: int
    axes: int
    queries: Buffer  # (M, axes)
    scan_of_query: Buffer  # (M,), with B for a query that the counts leave out.
    starts: Buffer  # (B + 2,), so that scan B is empty.
    squares: Buffer  # Scratch for a block.


def radius_query_in_any_dimension(
    points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor, most: int, radius: float
) -> Tensor:
    if points.itemsize == 2:  # Each step is then rounded to the half type.
        return any_dimension.IN_ANY_DIMENSION.reference(points, queries, counts, query_counts, most, radius)
    plan, search, longest = _prepare(points, queries, counts, query_counts)
    slots = min(most, longest)
    checks.fits_memory("max_num_neighbors", 16 * len(queries) * slots)
    found = memory.empty(len(queries) * slots, torch.int64).view(len(queries), slots)
    _find_within(plan, search, radius * radius, slots, found)
    return list_pairs(found)


def knn_in_any_dimension(
    output: Tensor, points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor, k: int
) -> None:
    if output.numel():
        plan, search, _ = _prepare(points, queries, counts, query_counts)
        _find_nearest(plan, search, k, output, Scratch(k, points.dtype))


def _prepare(points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor) -> tuple[Plan, _Search, int]:
    """The last is the most points of any scan."""
    starts = scans.bounds(points, counts)
    starts = torch.cat((starts, starts[-1:]))
    longest = int(starts.diff().max())
    numbers = torch.arange(len(queries), device="cpu")
    scan_of_query = torch.searchsorted(scans.bounds(queries, query_counts), numbers, right=True) - 1
    columns = torch.nn.functional.pad(points.T, (0, _LARGEST_BLOCK)).contiguous()
    axes, pitch = columns.shape
    squares = Scratch(_LARGEST_BLOCK, points.dtype)
    search = _Search(columns, pitch, axes, queries.contiguous(), scan_of_query, starts, squares)  # type: ignore[arg-type]
    return streaming_plan("query", len(queries), longest * axes, settings.current_platform()), search, longest


@inline
def _nearer_than(search: _Search, query: int, first: int, bound: float) -> int:
    """Leaves a block's squared distances in the scratch. Bit i tells whether point `first` + i is nearer."""
    step = lanes(search.columns)
    sum0 = sum1 = sum2 = sum3 = splat(search.columns, 0.0)
    for axis in range(search.axes):
        centre = search.queries[query * search.axes + axis]
        column = search.columns + (axis * search.pitch + first)
        gap0 = load(column, 0) - centre
        gap1 = load(column, step) - centre
        gap2 = load(column, 2 * step) - centre
        gap3 = load(column, 3 * step) - centre
        sum0 += gap0 * gap0
        sum1 += gap1 * gap1
        sum2 += gap2 * gap2
        sum3 += gap3 * gap3
    bits = 0
    for vector, square in enumerate((sum0, sum1, sum2, sum3)):
        store(search.squares, vector * step, square)
        bits |= flag_bits(square < bound) << (vector * step)
    return bits


@kernel
def _find_within(share: Share, search: _Search, bound: float, slots: int, found: Buffer) -> None:
    """Fills rows of (M, slots) `found` with the first points whose squared distance is below `bound`, and then −1."""
    for query in range(share.start, share.stop):
        scan = search.scan_of_query[query]
        stop = search.starts[scan + 1]
        row = found + query * slots
        count = 0
        for first in range(search.starts[scan], stop, _VECTORS * lanes(search.columns)):
            if count == slots:
                break
            bits = _nearer_than(search, query, first, bound)
            while bits and count < slots and first + lowest_bit(bits) < stop:
                row[count] = first + lowest_bit(bits)
                count += 1
                bits = without_lowest_bit(bits)
        for slot in range(count, slots):
            row[slot] = -1


@kernel
def _find_nearest(share: Share, search: _Search, k: int, found: Buffer, best: Buffer) -> None:
    """Fills rows of (M, k) `found` with the nearest points, and then −1. `best` holds their squares in rising order."""
    for query in range(share.start, share.stop):
        scan = search.scan_of_query[query]
        stop = search.starts[scan + 1]
        row = found + query * k
        for slot in range(k):
            best[slot] = math.inf
            row[slot] = -1
        for first in range(search.starts[scan], stop, _VECTORS * lanes(search.columns)):
            bits = _nearer_than(search, query, first, best[k - 1])
            while bits and first + lowest_bit(bits) < stop:
                lane = lowest_bit(bits)
                _insert(best, row, k, search.squares[lane], first + lane)
                bits = without_lowest_bit(bits)


@inline
def _insert(best: Buffer, row: Buffer, k: int, square: float, point: int) -> None:
    """After its equals, which have lower indices. The last of the k drops out."""
    if square >= best[k - 1]:
        return
    slot = k - 1
    while slot > 0 and best[slot - 1] > square:
        best[slot] = best[slot - 1]
        row[slot] = row[slot - 1]
        slot -= 1
    best[slot] = square
    row[slot] = point
