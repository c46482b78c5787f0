"""Brute force, with no multiply-add fused, so that distances have the CPU's bits."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import kernel, program
from driveops.ops._shared import scans
from driveops.ops.points import gpu_plan
from driveops.ops.points.reference import squared

_INFINITE_KEY = tl.constexpr(0x7F800000 << 32)


def furthest_point_sample(output: Tensor, points: Tensor, samples: int, counts: Tensor | None) -> None:
    plan = gpu_plan.furthest_point_sample(platform_of(points.device), points, samples, counts)
    xyz = scans.coordinates(points)
    sizes = (xyz.shape[1], points.shape[-2], samples)
    _sample(plan, xyz, None, _bounds(points, counts), torch.empty_like(xyz[0]), output, *sizes, enable_fp_fusion=False)


def furthest_sample_by_distance(output: Tensor, distances: Tensor, samples: int) -> None:
    plan = gpu_plan.furthest_sample_by_distance(platform_of(distances.device), distances, samples)
    nearest = distances.new_empty(distances.shape[:-1], dtype=torch.float32)
    _sample(plan, None, distances.contiguous(), None, nearest, output, nearest.numel(), distances.shape[-1], samples)


def knn(
    output: list[Tensor], points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, k: int
) -> None:
    plan = gpu_plan.knn(platform_of(points.device), points, queries, counts, query_counts, k)
    _find_nearest(plan, *_clouds(points, queries, counts, query_counts), k, *output, enable_fp_fusion=False)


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
    clouds, shell = _clouds(points, queries, counts, query_counts), squared(points, min_radius, radius)
    _find_within(plan, *clouds, samples, *shell, output, WITH_CENTRE=with_centre, enable_fp_fusion=False)


def _bounds(points: Tensor, counts: Tensor | None) -> Tensor | None:
    return None if counts is None else scans.bounds(points, counts)


def _clouds(points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None) -> tuple[object, ...]:
    xyz, centres, spans = scans.coordinates(points), scans.coordinates(queries), None
    if counts is not None:  # A query beyond the counts gets an empty scan.
        rows = torch.arange(len(queries), device=queries.device)
        scan = torch.searchsorted(scans.bounds(queries, query_counts), rows, right=True)
        spans = scans.bounds(points, counts)[torch.stack((scan - 1, scan.clamp(max=len(counts))), dim=1)]
    return xyz, xyz.shape[1], points.shape[-2], centres, centres.shape[1], queries.shape[-2], spans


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
    """From `xyz` or from `distances`. A scan's first block keeps its state in registers, and the rest in `nearest`."""
    scan, lane = program(INDEX), tl.arange(0, POINTS)
    first, count = scan * per_scan, tl.cast(per_scan, INDEX)
    if bounds is not None:
        first = tl.load(bounds + scan).to(INDEX)
        count = tl.load(bounds + scan + 1).to(INDEX) - first
    near = _unreached(xyz, total, first + lane, lane < count)
    for start in range(POINTS, count, POINTS):
        row, wanted = first + start + lane, start + lane < count
        tl.store(nearest + row, _unreached(xyz, total, row, wanted), mask=wanted)
    for step in range(samples):
        tl.debug_barrier()  # Another thread may have stored what this one loads.
        largest, last = _furthest(near, lane.to(INDEX), count)
        for start in range(POINTS, count, POINTS):
            known = tl.load(nearest + first + start + lane, mask=start + lane < count, other=float("-inf"))
            distance, index = _furthest(known, (start + lane).to(INDEX), count)
            largest, last = tl.maximum(largest, distance), tl.where(distance > largest, index, last)
        exists = (count > 0) if xyz is None else (largest >= 0)
        tl.store(output + scan * samples + step, tl.where(exists, last if bounds is None else first + last, -1))
        distance_to = _from_sample(xyz, distances, total, first, count, last, lane, exists)
        near = tl.where(distance_to < near, distance_to, near)
        for start in range(POINTS, count, POINTS):
            at, wanted = nearest + first + start + lane, start + lane < count
            distance_to = _from_sample(xyz, distances, total, first, count, last, start + lane, exists)
            tl.store(at, distance_to, mask=wanted & (distance_to < tl.load(at, mask=wanted)))


@triton.jit
def _unreached(xyz: tl.tensor, total: tl.tensor, row: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """+inf for a point that may be taken, and −inf for the others."""
    if xyz is not None:
        for axis in tl.static_range(3):
            position = tl.load(xyz + axis * tl.cast(total, row.dtype) + row, mask=wanted, other=0.0)
            wanted &= tl.abs(position) < float("inf")
    return tl.where(wanted, float("inf"), float("-inf"))


@triton.jit
def _furthest(nearest: tl.tensor, index: tl.tensor, count: tl.tensor) -> tl.tuple:
    largest = tl.max(nearest)
    return largest, tl.min(tl.where(nearest == largest, index, count))


@triton.jit
def _from_sample(
    xyz: tl.tensor,
    distances: tl.tensor,
    total: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    sample: tl.tensor,
    index: tl.tensor,
    exists: tl.tensor,
) -> tl.tensor:
    if xyz is None:
        found = tl.load(distances + (first + sample) * count + index, mask=index < count, other=0.0).to(tl.float32)
    else:
        found = _squares(xyz, total, first + index, index < count, _point(xyz, total, first + sample, exists))
    return found


@triton.jit
def _point(xyz: tl.tensor, total: tl.tensor, row: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """NaN where not wanted."""
    xs, pitch, nan = xyz + row, tl.cast(total, row.dtype), float("nan")
    return tl.load(xs, wanted, nan), tl.load(xs + pitch, wanted, nan), tl.load(xs + 2 * pitch, wanted, nan)


@triton.jit
def _squares(xyz: tl.tensor, total: tl.tensor, row: tl.tensor, wanted: tl.tensor, centre: tl.tuple) -> tl.tensor:
    x, y, z = _point(xyz, total, row, wanted)
    x, y, z = x - centre[0], y - centre[1], z - centre[2]
    return x * x + y * y + z * z


@triton.jit
def _span(spans: tl.tensor, query: tl.tensor, per_scan: tl.tensor, queries_per_scan: tl.tensor) -> tl.tuple:
    """The first point of a query's scan, how many it has, and the index that the first has in a result."""
    if spans is None:
        span = query // queries_per_scan * per_scan, tl.cast(per_scan, query.dtype), query * 0
    else:
        first = tl.load(spans + 2 * query).to(query.dtype)
        span = first, tl.load(spans + 2 * query + 1).to(query.dtype) - first, first
    return span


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
    """A key is a squared distance's bits above an index, so keys sort as the results do. `best` is in no order."""
    query, slot = program(INDEX), tl.arange(0, SLOTS)
    first, count, base = _span(spans, query, per_scan, queries_per_scan)
    centre = _point(centres, queries, query, query < queries)
    best = tl.where(slot < k, _INFINITE_KEY + slot.to(tl.int64), -1)
    worst = tl.max(best)
    for start in range(0, count, POINTS):
        index = start + tl.arange(0, POINTS)
        square = _squares(xyz, total, first + index, index < count, centre)
        bits = tl.where(square < float("inf"), square, float("inf")).to(tl.int32, bitcast=True)
        least = tl.min(bits)
        while least < worst >> 32:  # An equal one has a higher index than those that are known.
            nearest = tl.min(tl.where(bits == least, index, count))
            best = tl.where(best == worst, least.to(tl.int64) << 32 | nearest, best)
            bits = tl.where(index == nearest, _INFINITE_KEY >> 32, bits)
            least, worst = tl.min(bits), tl.max(best)
    for place in range(k):
        at, worst = query * k + k - 1 - place, tl.max(best)
        best = tl.where(best == worst, -1, best)
        tl.store(squares + at, (worst >> 32).to(tl.int32).to(tl.float32, bitcast=True))
        tl.store(indices + at, tl.where(worst < _INFINITE_KEY, base + (worst - (worst >> 32 << 32)), -1))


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
    query, lane = program(INDEX), tl.arange(0, POINTS)
    first, count, base = _span(spans, query, per_scan, queries_per_scan)
    centre, row = _point(centres, queries, query, query < queries), output + query * samples
    start, found = query * 0, query * 0
    while (start < count) & (found < samples):
        square = _squares(xyz, total, first + start + lane, start + lane < count, centre)
        hits = (square < high) & ((square >= low) | (square == 0) if WITH_CENTRE else square >= low)
        more = tl.sum(hits.to(tl.int32))
        if more > 0:
            place = found + tl.cumsum(hits.to(tl.int32), axis=0) - 1
            tl.store(row + place, base + start + lane, mask=hits & (place < samples))
        start, found = start + POINTS, found + more
    for spare in range(found, samples, POINTS):
        tl.store(row + spare + lane, -1, mask=spare + lane < samples)
