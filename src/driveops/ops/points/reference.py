"""Brute force. A squared distance is (Δx² + Δy²) + Δz², with each step rounded, on every backend."""

import ctypes
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared import scans
from driveops.ops._shared.ranking import first_hits, row_chunks


def furthest_point_sample(points: Tensor, samples: int, counts: Tensor | None) -> Tensor:
    """Pads every scan to the longest, and samples them all at once."""
    bounds = scans.bounds(points, counts)
    longest = points.shape[-2]
    if counts is not None:
        longest = int(bounds.diff().max()) if len(counts) else 0
    rows = bounds[:-1, None] + torch.arange(longest, device=points.device)
    xyz = scans.coordinates(points)
    xyz = xyz[:, rows.clamp(max=xyz.shape[1] - 1)]
    usable = xyz.isfinite().all(dim=0) & (rows < bounds[1:, None])
    scan = torch.arange(len(rows), device=rows.device)
    taken = _sample(usable, samples, xyz.dtype, lambda last: squared_distances(xyz, xyz[:, scan, last, None]))
    if counts is None:
        return taken.view(*points.shape[:-2], samples)
    return torch.where(taken < 0, -1, taken + bounds[:-1, None])


def furthest_sample_by_distance(distances: Tensor, samples: int) -> Tensor:
    matrices = distances.detach() if distances.dim() == 3 else distances.detach()[None]
    dtype = compute_dtype(distances.dtype)
    usable = matrices.new_ones(matrices.shape[:2], dtype=torch.bool)
    scan = torch.arange(len(matrices), device=matrices.device)
    taken = _sample(usable, samples, dtype, lambda last: matrices[scan, last].to(dtype))
    return taken.view(*distances.shape[:-2], samples)


def _sample(usable: Tensor, samples: int, dtype: torch.dtype, distances_from: Callable[[Tensor], Tensor]) -> Tensor:
    """(B, samples) indices among the (B, N) points that are `usable`. `distances_from` takes (B,) and gives (B, N)."""
    taken = torch.full((len(usable), samples), -1, device=usable.device)
    if usable.numel() == 0:
        return taken
    nearest = torch.where(usable, math.inf, -math.inf).to(dtype)
    for step in range(samples):
        last = nearest.argmax(dim=1)
        taken[:, step] = last
        distances = distances_from(last)
        nearest = torch.where(distances < nearest, distances, nearest)
    return taken.where(usable.any(dim=1, keepdim=True), -1)


def knn(points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, k: int) -> list[Tensor]:
    shape = (*queries.shape[:-1], k)
    indices = torch.full(shape, -1, device=points.device).flatten(0, -2)
    nearest = torch.full_like(indices, math.inf, dtype=compute_dtype(points.dtype))
    for rows, first, squares in each_chunk(points, queries, counts, query_counts, squared_distances):
        without_nan = squares.where(squares < math.inf, math.inf)
        ordered, order = (each[:, :k] for each in without_nan.sort(dim=1, stable=True))
        nearest[rows, : order.shape[1]] = ordered
        indices[rows, : order.shape[1]] = torch.where(ordered < math.inf, order + first, -1)
    return [nearest.view(shape), indices.view(shape)]


def knn_distances(points: Tensor, *rest: Any) -> list[Tensor]:
    squares, indices = knn(points, *rest)
    return [squares.sqrt().to(points.dtype), indices]


def ball_query(
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    samples: int,
    min_radius: float,
    radius: float,
    with_centre: bool,
) -> Tensor:
    indices = torch.full((*queries.shape[:-1], samples), -1, device=points.device)
    low, high = squared(points, min_radius, radius)
    for rows, first, squares in each_chunk(points, queries, counts, query_counts, squared_distances):
        found = first_hits((squares < high) & ((squares >= low) | ((squares == 0) & with_centre)), samples)
        indices.flatten(0, -2)[rows] = torch.where(found < 0, -1, found + first)
    return indices


def list_edges(found: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the value of each index that is not −1."""
    query, slot = (found >= 0).nonzero().unbind(1)
    return query.clone(memory_format=torch.contiguous_format), found[query, slot]


def squared(points: Tensor, *radii: float) -> list[float]:
    """Rounded as the distances are, so that a point at exactly that radius is on the border."""
    return [rounded(points, radius * radius) for radius in [rounded(points, each) for each in radii]]


def rounded(points: Tensor, number: float) -> float:
    """To the type that these points are computed in."""
    return (ctypes.c_double if points.dtype is torch.float64 else ctypes.c_float)(number).value


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """From (3, …) coordinates."""
    x, y, z = (a - b).square()
    return x + y + z


def each_chunk(
    points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, compare: Callable[..., Tensor]
) -> Iterator[tuple[slice, int, Tensor]]:
    """Some queries, the index that their scan's first point has in a result, and ``compare(points, queries)``.

    `compare` takes (3, 1, N) and (3, M, 1) coordinates.
    """
    xyz = scans.coordinates(points)
    centres = scans.coordinates(queries)
    point_spans = itertools.pairwise(scans.bounds(points, counts).tolist())
    query_spans = itertools.pairwise(scans.bounds(queries, query_counts).tolist())
    for (start, stop), (query_start, query_stop) in zip(point_spans, query_spans, strict=True):
        first_index = 0 if counts is None else start
        for rows in row_chunks(query_start, query_stop, stop - start):
            yield rows, first_index, compare(xyz[:, None, start:stop], centres[:, rows, None])
