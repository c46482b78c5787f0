"""Brute force, with no multiply-add fused, so that distances have the CPU's bits.

`xyz` is (3, total): the points of all scans. Each scan has `per_scan` of them, unless the scans are stacked, in which
case a tensor says where each starts and stops. Likewise `centres` is (3, queries), with `queries_per_scan` to a scan.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import kernel, program
from driveops.ops._shared import scans
from driveops.ops.points import gpu_plan
from driveops.ops.points.reference import squared

# A neighbour's key is the bits of its squared distance above those of its index. Floats that are not negative sort as
# their bits do, so keys sort as the results should: by distance, and then by index.
_INDEX_BITS = tl.constexpr(32)
_INFINITY_BITS = tl.constexpr(0x7F800000)  # Of f32.
_INFINITE_KEY = tl.constexpr(_INFINITY_BITS.value << _INDEX_BITS.value)
_NO_KEY = tl.constexpr(-1)  # Below every key, so never the worst.


def furthest_point_sample(output: Tensor, points: Tensor, samples: int, counts: Tensor | None) -> None:
    plan = gpu_plan.furthest_point_sample(platform_of(points.device), points, samples, counts)
    xyz = scans.coordinates(points)
    distances = None
    bounds = None if counts is None else scans.bounds(points, counts)
    nearest = torch.empty_like(xyz[0])
    total = xyz.shape[1]
    per_scan = points.shape[-2]
    _sample(plan, xyz, distances, bounds, nearest, output, total, per_scan, samples, enable_fp_fusion=False)


def furthest_sample_by_distance(output: Tensor, distances: Tensor, samples: int) -> None:
    plan = gpu_plan.furthest_sample_by_distance(platform_of(distances.device), distances, samples)
    xyz = bounds = None
    nearest = distances.new_empty(distances.shape[:-1], dtype=torch.float32)
    total = nearest.numel()
    per_scan = distances.shape[-1]
    _sample(plan, xyz, distances.contiguous(), bounds, nearest, output, total, per_scan, samples)


def knn(
    output: list[Tensor], points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, k: int
) -> None:
    plan = gpu_plan.knn(platform_of(points.device), points, queries, counts, query_counts, k)
    search = _describe_search(points, queries, counts, query_counts)
    squares, indices = output
    _find_nearest(plan, *search, k, squares, indices, enable_fp_fusion=False)


def ball_query(
    output: Tensor,
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    samples: int,
    min_radius: float,
    radius: float,
    with_centre: bool,
) -> None:
    plan = gpu_plan.ball_query(platform_of(points.device), points, queries, counts, query_counts, samples)
    search = _describe_search(points, queries, counts, query_counts)
    low, high = squared(points, min_radius, radius)
    _find_within(plan, *search, samples, low, high, output, WITH_CENTRE=with_centre, enable_fp_fusion=False)


class _Search(NamedTuple):
    """The first arguments of both search kernels."""

    xyz: Tensor
    total: int
    per_scan: int
    centres: Tensor
    queries: int
    queries_per_scan: int
    spans: Tensor | None  # (queries, 2), for stacked scans: where each query's scan starts and stops in `xyz`.


def _describe_search(points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None) -> _Search:
    xyz = scans.coordinates(points)
    centres = scans.coordinates(queries)
    spans = None
    if counts is not None:
        rows = torch.arange(len(queries), device=queries.device)
        next_scan = torch.searchsorted(scans.bounds(queries, query_counts), rows, right=True)
        # A query beyond the counts gets an empty scan.
        ends = torch.stack((next_scan - 1, next_scan.clamp(max=len(counts))), dim=1)
        spans = scans.bounds(points, counts)[ends]
    return _Search(xyz, xyz.shape[1], points.shape[-2], centres, centres.shape[1], queries.shape[-2], spans)


@kernel
def _sample(
    xyz: tl.tensor,
    distances: tl.tensor,
    bounds: tl.tensor,
    nearest: tl.tensor,
    output: tl.tensor,
    total: tl.tensor,
    per_scan: tl.tensor,
    samples: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one scan's row of (B, samples) `output` by furthest point sampling, from `xyz` or (B, N, N) `distances`.

    The state is each point's distance to its nearest sample. That of the scan's first block of points stays in
    registers, as `first_nearest`, and the rest is in (total,) `nearest`. `bounds` is (B + 1,), for stacked scans.
    """
    scan = program(INDEX)
    lane = tl.arange(0, POINTS)
    first = scan * per_scan
    count = tl.cast(per_scan, INDEX)
    if bounds is not None:
        first = tl.load(bounds + scan).to(INDEX)
        count = tl.load(bounds + scan + 1).to(INDEX) - first
    first_nearest = _initial_distance(xyz, total, first + lane, lane < count)
    for start in range(POINTS, count, POINTS):
        row = first + start + lane
        wanted = start + lane < count
        tl.store(nearest + row, _initial_distance(xyz, total, row, wanted), mask=wanted)

    for step in range(samples):
        tl.debug_barrier()  # Another thread may have stored what this one loads.
        # Take the point that is furthest from the samples so far.
        largest, sample = _furthest(first_nearest, lane.to(INDEX), count)
        for start in range(POINTS, count, POINTS):
            known = tl.load(nearest + first + start + lane, mask=start + lane < count, other=float("-inf"))
            block_largest, block_winner = _furthest(known, (start + lane).to(INDEX), count)
            sample = tl.where(block_largest > largest, block_winner, sample)
            largest = tl.maximum(largest, block_largest)
        exists = (count > 0) if xyz is None else (largest >= 0)
        tl.store(output + scan * samples + step, tl.where(exists, sample if bounds is None else first + sample, -1))

        # It is now the nearest sample of some points.
        distance = _distance_from(xyz, distances, total, first, count, sample, lane, exists)
        first_nearest = tl.where(distance < first_nearest, distance, first_nearest)
        for start in range(POINTS, count, POINTS):
            at = nearest + first + start + lane
            wanted = start + lane < count
            distance = _distance_from(xyz, distances, total, first, count, sample, start + lane, exists)
            tl.store(at, distance, mask=wanted & (distance < tl.load(at, mask=wanted)))


@triton.jit
def _initial_distance(xyz: tl.tensor, total: tl.tensor, row: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """+inf for a point that may be taken, and −inf for the others."""
    if xyz is not None:
        for axis in tl.static_range(3):
            position = tl.load(xyz + axis * tl.cast(total, row.dtype) + row, mask=wanted, other=0.0)
            wanted &= tl.abs(position) < float("inf")
    return tl.where(wanted, float("inf"), float("-inf"))


@triton.jit
def _furthest(nearest: tl.tensor, index: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The largest of a block of distances, and the lowest index that has it."""
    largest = tl.max(nearest)
    return largest, tl.min(tl.where(nearest == largest, index, count))


@triton.jit
def _distance_from(
    xyz: tl.tensor,
    distances: tl.tensor,
    total: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    sample: tl.tensor,
    index: tl.tensor,
    exists: tl.tensor,
) -> tl.tensor:
    """From point `sample` to the points `index`, in the scan of `count` points that starts at row `first`."""
    if xyz is None:
        found = tl.load(distances + (first + sample) * count + index, mask=index < count, other=0.0).to(tl.float32)
    else:
        found = _squared_distances(
            xyz, total, first + index, index < count, _load_point(xyz, total, first + sample, exists)
        )
    return found


@triton.jit
def _load_point(xyz: tl.tensor, total: tl.tensor, row: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """NaN where not wanted."""
    at = xyz + row
    pitch = tl.cast(total, row.dtype)
    x = tl.load(at, mask=wanted, other=float("nan"))
    y = tl.load(at + pitch, mask=wanted, other=float("nan"))
    z = tl.load(at + 2 * pitch, mask=wanted, other=float("nan"))
    return x, y, z


@triton.jit
def _squared_distances(
    xyz: tl.tensor, total: tl.tensor, row: tl.tensor, wanted: tl.tensor, centre: tl.tuple
) -> tl.tensor:
    x, y, z = _load_point(xyz, total, row, wanted)
    dx = x - centre[0]
    dy = y - centre[1]
    dz = z - centre[2]
    return dx * dx + dy * dy + dz * dz


@triton.jit
def _span(spans: tl.tensor, query: tl.tensor, per_scan: tl.tensor, queries_per_scan: tl.tensor) -> tl.tuple:
    """The first point of a query's scan, how many it has, and the index that the first has in a result."""
    if spans is None:
        first = query // queries_per_scan * per_scan
        count = tl.cast(per_scan, query.dtype)
        base = tl.zeros_like(query)
    else:
        first = tl.load(spans + 2 * query).to(query.dtype)
        count = tl.load(spans + 2 * query + 1).to(query.dtype) - first
        base = first
    return first, count, base


@triton.jit
def _make_key(distance_bits: tl.tensor, index: tl.tensor) -> tl.tensor:
    return (distance_bits.to(tl.int64) << _INDEX_BITS) | index


@triton.jit
def _distance_bits_of(key: tl.tensor) -> tl.tensor:
    return key >> _INDEX_BITS


@triton.jit
def _index_of(key: tl.tensor) -> tl.tensor:
    return key - (_distance_bits_of(key) << _INDEX_BITS)


@kernel
def _find_nearest(
    xyz: tl.tensor,
    total: tl.tensor,
    per_scan: tl.tensor,
    centres: tl.tensor,
    queries: tl.tensor,
    queries_per_scan: tl.tensor,
    spans: tl.tensor,
    k: tl.tensor,
    squares: tl.tensor,
    indices: tl.tensor,
    POINTS: tl.constexpr,
    SLOTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one query's row of (queries, k) `squares` and `indices` with its nearest points, in rising order.

    `best` holds the keys of the k nearest so far, all distinct and in no order. A block of points gives up its nearest
    for as long as that beats the worst of them.
    """
    query = program(INDEX)
    slot = tl.arange(0, SLOTS)
    first, count, base = _span(spans, query, per_scan, queries_per_scan)
    centre = _load_point(centres, queries, query, query < queries)
    best = tl.where(slot < k, _INFINITE_KEY + slot.to(tl.int64), _NO_KEY)
    worst = tl.max(best)
    for start in range(0, count, POINTS):
        index = start + tl.arange(0, POINTS)
        square = _squared_distances(xyz, total, first + index, index < count, centre)
        bits = tl.where(square < float("inf"), square, float("inf")).to(tl.int32, bitcast=True)
        least = tl.min(bits)
        while least < _distance_bits_of(worst):  # An equal one has a higher index than those that are known.
            nearest = tl.min(tl.where(bits == least, index, count))
            best = tl.where(best == worst, _make_key(least, nearest), best)
            bits = tl.where(index == nearest, _INFINITY_BITS, bits)
            least = tl.min(bits)
            worst = tl.max(best)

    for place in range(k):  # A selection sort, from the end of the row.
        at = query * k + k - 1 - place
        worst = tl.max(best)
        best = tl.where(best == worst, _NO_KEY, best)
        tl.store(squares + at, _distance_bits_of(worst).to(tl.int32).to(tl.float32, bitcast=True))
        tl.store(indices + at, tl.where(worst < _INFINITE_KEY, base + _index_of(worst), -1))


@kernel
def _find_within(
    xyz: tl.tensor,
    total: tl.tensor,
    per_scan: tl.tensor,
    centres: tl.tensor,
    queries: tl.tensor,
    queries_per_scan: tl.tensor,
    spans: tl.tensor,
    samples: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    output: tl.tensor,
    WITH_CENTRE: tl.constexpr,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one query's row of (queries, samples) `output` with the first points in its shell, and then with −1.

    A point is in the shell if low ≤ squared distance < high. WITH_CENTRE lets a distance of 0 pass whatever `low` is.
    """
    query = program(INDEX)
    lane = tl.arange(0, POINTS)
    first, count, base = _span(spans, query, per_scan, queries_per_scan)
    centre = _load_point(centres, queries, query, query < queries)
    row = output + query * samples
    start = tl.zeros_like(query)
    found = tl.zeros_like(query)
    while (start < count) & (found < samples):
        square = _squared_distances(xyz, total, first + start + lane, start + lane < count, centre)
        far_enough = square >= low
        if WITH_CENTRE:
            far_enough |= square == 0
        hits = (square < high) & far_enough
        hit_count = tl.sum(hits.to(tl.int32))
        if hit_count > 0:
            place = found + tl.cumsum(hits.to(tl.int32), axis=0) - 1
            tl.store(row + place, base + start + lane, mask=hits & (place < samples))
        start += POINTS
        found += hit_count
    for spare in range(found, samples, POINTS):
        tl.store(row + spare + lane, -1, mask=spare + lane < samples)
