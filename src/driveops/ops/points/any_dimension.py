"""Searching and sampling among points with any number of coordinates, by comparing all pairs of a scan."""

import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends, is_on_gpu
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.operator import Operator
from driveops.core.tensors import widest_dtype
from driveops.ops._shared import scans
from driveops.ops._shared.ranking import first_hits, row_chunks
from driveops.ops.points.sampling import furthest_sample_by_distance

_PAIRS_IN_CACHE = 1 << 19  # That a CPU works on at a time.
_PAIRS_PER_LAUNCH = 1 << 25  # And any other device.
_INDEX_BITS = 32


def _reference(
    points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor, most: int, radius: float
) -> Tensor:
    """For each query, the first `most` points of its scan that are nearer than `radius`.

    Args:
        points: (N, D), stacked scans.
        queries: (M, D), likewise.
        counts: (B,), the points of each scan; and `query_counts` likewise.

    Returns:
        (2, E) int64, the query and the point of each pair.
    """
    starts = scans.bounds(points, counts).tolist()
    query_starts = scans.bounds(queries, query_counts).tolist()
    longest = max((stop - start for start, stop in itertools.pairwise(starts)), default=0)
    checks.fits_memory("max_num_neighbors", 16 * len(queries) * min(most, longest))
    pairs = [points.new_empty((2, 0), dtype=torch.int64)]
    for scan in range(len(counts)):
        candidates = points[starts[scan] : starts[scan + 1]]
        for rows in row_chunks(query_starts[scan], query_starts[scan + 1], candidates.numel()):
            is_near = (queries[rows, None] - candidates).square().sum(dim=2) < radius * radius
            found = first_hits(is_near, min(most, len(candidates)))
            query, slot = (found >= 0).nonzero().unbind(1)
            pairs.append(torch.stack((query + rows.start, found[query, slot] + starts[scan])))
    return torch.cat(pairs, dim=1)


def _check(points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor, most: int, _: float) -> None:
    scans.check_search(points, queries, counts, query_counts)
    checks.shape("queries", queries, (queries.shape[0], points.shape[1]), "(M, D)")
    checks.size("most", most)


IN_ANY_DIMENSION = DataDependentOperator(
    "radius_query_in_any_dimension(Tensor points, Tensor queries, Tensor counts, Tensor query_counts, SymInt most, "
    "float radius) -> Tensor",
    backends=Backends(__package__, cpu="cpu_any_dimension", gpu="gpu_search"),
    check=_check,
    allocate=lambda total, points, *_: points.new_empty((2, total), dtype=torch.int64),
    reference=_reference,
)


def _nearest(points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor, k: int) -> Tensor:
    """As the (M, k) indices of `knn`, for stacked scans in f32 or f64. Small scans are padded and searched together."""
    starts = scans.bounds(points, counts)
    query_starts = scans.bounds(queries, query_counts)
    lengths, query_lengths = torch.stack((starts, query_starts)).diff().tolist()
    found = starts.new_full((len(queries) + 1, k), -1)  # The last row takes what padding finds.
    most_pairs = _PAIRS_IN_CACHE if points.is_cpu else _PAIRS_PER_LAUNCH
    for first, stop, longest, most_queries in _runs_of_scans(lengths, query_lengths, most_pairs):
        candidates, _ = _padded(points, starts[first : stop + 1], longest)
        asking, rows = _padded(queries, query_starts[first : stop + 1], most_queries)
        step = max(1, most_pairs // (len(candidates) * longest))
        for chunk, chunk_rows in zip(asking.split(step, dim=1), rows.split(step, dim=1), strict=True):
            squares, places = _least(_squares(chunk, candidates), min(k, longest))
            nearest = places + starts[first:stop, None, None]
            found[chunk_rows, : places.shape[2]] = nearest.where(squares < math.inf, -1)
    return found[:-1]


def _infer_nearest(points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor, k: int) -> Tensor:
    checks.size("k", k)
    _check(points, queries, counts, query_counts, k, math.inf)
    checks.dtype("points", points, (torch.float32, torch.float64))
    checks.fits_memory("k", 8 * (queries.shape[0] + 1) * k)
    return queries.new_empty((queries.shape[0], k), dtype=torch.int64)


NEAREST = Operator(
    "knn_in_any_dimension(Tensor points, Tensor queries, Tensor counts, Tensor query_counts, SymInt k) -> Tensor",
    backends=Backends(__package__, cpu="cpu_any_dimension"),
    infer=_infer_nearest,
    reference=_nearest,
    differentiable=False,
    waits=True,
)


def furthest_sample(points: Tensor, counts: Tensor, samples: int) -> Tensor:
    """As `furthest_point_sample`, for stacked scans in f32 or f64, which are padded and sampled together."""
    starts = scans.bounds(points, counts)
    longest = max(1, int(starts.diff().max()))
    checks.fits_memory("the longest scan", len(counts) * max(longest * points.shape[1], samples) * 8)
    clouds, rows = _padded(points, starts, longest)
    is_usable = clouds.isfinite().all(dim=2)
    if not _samples_by_matrix(clouds):
        taken = _sample_step_by_step(clouds, is_usable, samples)
    else:  # One kernel takes all the steps. It starts at the first place, so the usable points move to the front.
        is_usable, order = is_usable.sort(dim=1, descending=True, stable=True)
        clouds = clouds.take_along_dim(order[..., None], dim=1)
        distances = _squares(clouds, clouds).masked_fill_(~is_usable[:, None], -1)
        taken = order.gather(1, furthest_sample_by_distance(distances, samples))
    return rows.gather(1, taken).where(is_usable.any(dim=1, keepdim=True), -1)


def _samples_by_matrix(clouds: Tensor) -> bool:
    """A GPU would take several launches for each step, so it gets all the distances at once if they fit."""
    return is_on_gpu(clouds) and len(clouds) * clouds.shape[1] ** 2 <= 4 * _PAIRS_PER_LAUNCH


def _sample_step_by_step(clouds: Tensor, is_usable: Tensor, samples: int) -> Tensor:
    """(B, samples) places in (B, N, F) clouds."""
    scan = torch.arange(len(clouds), device=clouds.device)
    gaps = torch.where(is_usable, math.inf, -math.inf).to(clouds.dtype)
    axes = clouds.mT.nan_to_num().contiguous()  # Sums over a leading axis are the quick ones.
    taken = []
    for _ in range(samples):
        taken.append(gaps.argmax(dim=1))
        gaps = gaps.minimum((axes - axes[scan, :, taken[-1], None]).square_().sum(dim=1))
    return torch.stack(taken, dim=1)


def _runs_of_scans(
    lengths: list[int], query_lengths: list[int], most_pairs: int
) -> Iterator[tuple[int, int, int, int]]:
    """Consecutive scans with few enough pairs once padded: the first, the end, and their most points and queries."""
    first = longest = most_queries = 0
    for scan, (length, query_length) in enumerate(zip(lengths, query_lengths, strict=True)):
        if (scan + 1 - first) * max(longest, length, 1) * max(most_queries, query_length, 1) > most_pairs:
            if longest and most_queries:
                yield first, scan, longest, most_queries
            first = scan
            longest = most_queries = 0
        longest = max(longest, length)
        most_queries = max(most_queries, query_length)
    if longest and most_queries:
        yield first, len(lengths), longest, most_queries


def _padded(points: Tensor, starts: Tensor, longest: int) -> tuple[Tensor, Tensor]:
    """(B, longest, F) scans filled out with NaN, and their (B, longest) rows of `points`, filled out with −1."""
    rows = starts[:-1, None] + torch.arange(longest, device=points.device)
    rows = rows.where(rows < starts[1:, None], -1)
    return points[rows].where(rows[..., None] >= 0, math.nan), rows


def _squares(queries: Tensor, points: Tensor) -> Tensor:
    """(B, M, N) squared distances, and +inf to what is not finite.

    A matrix product is many times quicker than differences, but cancels digits. In f64 it has those to spare for f32,
    once the origin is among the points.
    """
    if points.dtype is torch.float64 or widest_dtype(points.device) is not torch.float64:
        squares = torch.cdist(queries, points, compute_mode="donot_use_mm_for_euclid_dist").square_()
    else:
        origin = _median(queries).nan_to_num(0, 0, 0).double()
        queries = queries - origin
        points = points - origin
        lengths = points.square().sum(dim=2)[:, None] + queries.square().sum(dim=2, keepdim=True)
        squares = lengths.baddbmm_(queries, points.mT, alpha=-2).float()
    return squares.nan_to_num_(math.inf, math.inf, math.inf).abs_()


def _median(clouds: Tensor) -> Tensor:
    """(B, 1, F), of what is not NaN. On a GPU, torch's own refuses to run in deterministic mode."""
    middle = (clouds == clouds).sum(dim=1, keepdim=True) // 2
    return clouds.sort(dim=1).values.gather(1, middle)


def _least(squares: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` least of each row in rising order, and their places. Ties go to the lowest."""
    if squares.dtype is torch.float64:
        ordered, places = squares.sort(dim=-1, stable=True)
        return ordered[..., :k], places[..., :k]
    # Floats that are not negative sort as their bits do, and the place below those makes every key distinct.
    places = torch.arange(squares.shape[-1], device=squares.device)
    keys = places.add(squares.view(torch.int32), alpha=1 << _INDEX_BITS)
    places = keys.topk(k, largest=False).indices
    return squares.gather(-1, places), places
