"""The searches, by brute force. Each query has a program, which reads its scan as `gpu_clouds` describes."""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core import checks
from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, load_f32, program
from driveops.ops.points import gpu_plan
from driveops.ops.points.gpu_clouds import (
    coordinates,
    describe_search,
    load_centre,
    load_points,
    rounded,
    scan_span,
    squared_difference,
    squared_distances,
)
from driveops.ops.points.gpu_edges import list_edges
from driveops.ops.points.gpu_keys import INFINITE_KEY, INFINITY_BITS, distance_bits_of, distance_of, index_of, make_key
from driveops.ops.points.reference import squared

_NO_KEY = tl.constexpr(-1)  # Below every key, so never the worst.


def knn(
    output: list[Tensor],
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    k: int,
    takes_root: bool = False,
) -> None:
    plan = gpu_plan.knn(platform_of(points.device), points, queries, counts, query_counts, k)
    search = describe_search(coordinates(points), points, queries, counts, query_counts)
    distances, indices = output
    _find_nearest(plan, *search, k, distances, indices, TAKES_ROOT=takes_root)


knn_distances = functools.partial(knn, takes_root=True)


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
    search = describe_search(coordinates(points), points, queries, counts, query_counts)
    low, high = squared(points, min_radius, radius)
    _find_within(plan, *search, samples, low, high, output, WITH_CENTRE=with_centre, EVERY_AXIS=False)


def radius_query_in_any_dimension(
    points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor, most: int, radius: float
) -> Tensor:
    checks.fits_memory("max_num_neighbors", 8 * len(queries) * most)
    plan = gpu_plan.ball_query(platform_of(points.device), points, queries, counts, query_counts, most)
    search = describe_search(points.T.contiguous(), points, queries, counts, query_counts)
    found = points.new_empty((len(queries), most), dtype=torch.int64)
    _find_within(plan, *search, most, 0.0, radius * radius, found, WITH_CENTRE=False, EVERY_AXIS=True)
    return torch.stack(list_edges(found))


@triton.jit
def _sum_squares(
    points: tl.tensor, pitch: tl.tensor, wanted: tl.tensor, centre: tl.tensor, axis_stride: tl.tensor, axes: tl.tensor
) -> tl.tensor:
    """Squared distances along all axes, from pointers to the first coordinates. NaN where not wanted."""
    square = tl.zeros(wanted.shape, tl.float32)
    for _ in range(axes):
        square += squared_difference(load_f32(points, wanted), tl.load(centre).to(tl.float32), centre.dtype.element_ty)
        points += pitch
        centre += axis_stride
    return tl.where(wanted, rounded(square, centre.dtype.element_ty), float("nan"))


@kernel
def _find_nearest(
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
    k: Size,
    distances: tl.tensor,
    indices: tl.tensor,
    TAKES_ROOT: tl.constexpr,
    POINTS: tl.constexpr,
    SLOTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one query's row of (queries, k) `distances` and `indices` with its nearest points, in rising order.

    The distances are squared unless it TAKES_ROOT. `best` holds the keys of the k nearest so far, all distinct and in
    no order. A block of points gives up its nearest for as long as that beats the worst of them.
    """
    query = program(INDEX)
    slot = tl.arange(0, SLOTS)
    first, count, base = scan_span(query, per_scan, queries_per_scan, bounds, query_bounds, scans)
    centre = load_centre(centres + query * centre_stride, axis_stride, axes)
    best = tl.where(slot < k, INFINITE_KEY + slot.to(tl.int64), _NO_KEY)
    worst = tl.max(best)
    for start in range(0, count, POINTS):
        index = start + tl.arange(0, POINTS)
        square = squared_distances(load_points(xyz, total, first + index, index < count), centre)
        bits = tl.where(square < float("inf"), square, float("inf")).to(tl.int32, bitcast=True)
        least = tl.min(bits)
        while least < distance_bits_of(worst):  # An equal one has a higher index than those that are known.
            nearest = tl.min(tl.where(bits == least, index, count))
            best = tl.where(best == worst, make_key(least, nearest), best)
            bits = tl.where(index == nearest, INFINITY_BITS, bits)
            least = tl.min(bits)
            worst = tl.max(best)

    for place in range(k):  # A selection sort, from the end of the row.
        at = query * k + k - 1 - place
        worst = tl.max(best)
        best = tl.where(best == worst, _NO_KEY, best)
        distance = distance_of(worst)
        tl.store(distances + at, tl.sqrt_rn(distance) if TAKES_ROOT else distance)
        tl.store(indices + at, tl.where(worst < INFINITE_KEY, base + index_of(worst), -1))


@kernel
def _find_within(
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
    samples: Size,
    low: tl.tensor,
    high: tl.tensor,
    output: tl.tensor,
    WITH_CENTRE: tl.constexpr,
    EVERY_AXIS: tl.constexpr,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one query's row of (queries, samples) `output` with the first points in its shell, and then with −1.

    A point is in the shell if low ≤ squared distance < high. WITH_CENTRE lets a distance of 0 pass whatever `low` is.
    With EVERY_AXIS, `xyz` is (axes, total), and a half type is rounded where torch would round it.
    """
    query = program(INDEX)
    lane = tl.arange(0, POINTS)
    first, count, base = scan_span(query, per_scan, queries_per_scan, bounds, query_bounds, scans)
    centre = load_centre(centres + query * centre_stride, axis_stride, axes)
    if EVERY_AXIS:
        high = rounded(tl.cast(high, tl.float32), xyz.dtype.element_ty)
    row = output + query * samples
    start = tl.zeros_like(query)
    found = tl.zeros_like(query)
    while (start < count) & (found < samples):
        point = first + start + lane
        wanted = start + lane < count
        if EVERY_AXIS:
            square = _sum_squares(xyz + point, total, wanted, centres + query * centre_stride, axis_stride, axes)
        else:
            square = squared_distances(load_points(xyz, total, point, wanted), centre)
        far_enough = square >= low
        if WITH_CENTRE:
            far_enough |= square == 0
        hits = (square < high) & far_enough
        found = append_hits(row, found, samples, hits, base + start + lane)
        start += POINTS
    fill_out(row, found, samples, POINTS)


@triton.jit
def append_hits(row: tl.tensor, found: tl.tensor, samples: tl.tensor, hits: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Writes the hits' indices after those that were `found`, while the row has room. Gives the number with them."""
    hit_count = tl.sum(hits.to(tl.int32))
    if hit_count > 0:
        place = found + tl.cumsum(hits.to(tl.int32), axis=0) - 1
        tl.store(row + place, index, mask=hits & (place < samples))
    return found + hit_count


@triton.jit
def fill_out(row: tl.tensor, found: tl.tensor, samples: tl.tensor, POINTS: tl.constexpr) -> None:
    """Writes −1 to the rest of the row."""
    lane = tl.arange(0, POINTS)
    for spare in range(found, samples, POINTS):
        tl.store(row + spare + lane, -1, mask=spare + lane < samples)
