"""All points lie on a lattice of small integers. So ties abound, and are the same ties on every device."""

from typing import Any

import torch
from torch import Tensor

from driveops.core.trial import Source, Trial
from driveops.ops.points.gpu_plan import SAMPLING_POINTS, SLOTS_PER_PROGRAM, slots_for

_SAMPLES = 6
_LONG_SCAN = SAMPLING_POINTS + 300  # Its second block is not in registers.
_MATRIX_POINTS = 150
_SEARCHED_POINTS = 600
_SCANS = 3


def lattice(source: Source, *shape: int, like: Tensor, steps: int = 12) -> Tensor:
    """With a few points that are not finite."""
    points = source.integers(0, steps, *shape, dtype=like.dtype)
    points[..., 5::97, 1] = torch.nan
    return points


def _uneven_counts(scans: int, mean: int, like: Tensor) -> Tensor:
    """The first scan is empty, and the second has its share too."""
    counts = torch.full((scans,), mean, dtype=like.dtype)
    counts[0] = 0
    counts[1] = 2 * mean
    return counts


def _cloud_to_sample(source: Source, points: Tensor, _: int, counts: Tensor | None) -> tuple[Any, ...]:
    cloud = lattice(source, source.programs, _LONG_SCAN, 3, like=points, steps=40)
    if counts is None:
        return cloud, _SAMPLES, None
    return cloud.flatten(0, 1), _SAMPLES, _uneven_counts(source.programs, _LONG_SCAN, like=counts)


def _matrices(source: Source, distances: Tensor, _: int) -> tuple[Any, ...]:
    """Small ones, since so many matrices with a second block would take gigabytes."""
    return lattice(source, source.programs, _MATRIX_POINTS, _MATRIX_POINTS, like=distances), _SAMPLES


def _half_cloud(source: Source, points: Tensor, _: int) -> tuple[Any, ...]:
    """All are finite, since one that is not would be taken every time. Sums above 2048 are rounded."""
    return source.integers(0, 40, source.programs, _LONG_SCAN, 3, dtype=points.dtype), _SAMPLES


def _tied(source: Source, like: Tensor, _: int, by_distance: bool) -> tuple[Any, ...]:
    if by_distance:
        return *_matrices(source, like, _SAMPLES), by_distance
    return lattice(source, source.programs, _LONG_SCAN, 3, like=like), _SAMPLES, by_distance


def _tied_stack(source: Source, points: Tensor, counts: Tensor, sample_counts: Tensor, _: int) -> tuple[Any, ...]:
    cloud = lattice(source, source.programs * _LONG_SCAN, 3, like=points)
    sample_counts = source.integers(0, _SAMPLES, source.programs, dtype=sample_counts.dtype)
    return cloud, _uneven_counts(source.programs, _LONG_SCAN, like=counts), sample_counts, int(sample_counts.sum())


def clouds(
    source: Source, points: Tensor, counts: Tensor | None, query_counts: Tensor | None, axes: int = 3
) -> tuple[Any, ...]:
    """Points, queries and their counts."""
    per_scan = source.programs // _SCANS + 1
    cloud = lattice(source, _SCANS, _SEARCHED_POINTS, axes, like=points)
    queries = lattice(source, _SCANS, per_scan, axes, like=points)
    if counts is None or query_counts is None:
        return cloud, queries, None, None
    counts = _uneven_counts(_SCANS, _SEARCHED_POINTS, like=counts)
    query_counts = torch.full((_SCANS,), per_scan, dtype=query_counts.dtype)
    return cloud.flatten(0, 1), queries.flatten(0, 1), counts, query_counts


def _nearest(source: Source, points: Tensor, _: Tensor, counts: Any, query_counts: Any, k: int) -> tuple[Any, ...]:
    return *clouds(source, points, counts, query_counts), slots_for(k) // 2 + 3


def _shells(source: Source, points: Tensor, _: Tensor, counts: Any, query_counts: Any, *rest: Any) -> tuple[Any, ...]:
    """A shell in the middle of the lattice holds more than the 30 samples, and one at a corner fewer."""
    with_centre = rest[-1]
    return *clouds(source, points, counts, query_counts), 30, 1.5, 3.5, with_centre


def _balls(source: Source, points: Tensor, _: Tensor, counts: Any, query_counts: Any, *__: Any) -> tuple[Any, ...]:
    return *clouds(source, points, counts, query_counts, axes=5), 30, 5.5


def _found(source: Source, _: Tensor) -> tuple[Any, ...]:
    per_query = 7
    return (source.integers(-50, 50, source.programs * SLOTS_PER_PROGRAM // per_query, per_query).clamp(min=-1),)


def _only_dtypes(*_: Any) -> None:
    """Nothing else picks the code."""


def _last_argument(*arguments: Any) -> Any:
    return arguments[-1]


furthest_point_sample = Trial(configuration=_only_dtypes, make=_cloud_to_sample)
furthest_sample_by_distance = Trial(configuration=_only_dtypes, make=_matrices)
furthest_point_sample_in_half = Trial(configuration=_only_dtypes, make=_half_cloud)
furthest_sample_with_tree_ties = Trial(configuration=_last_argument, make=_tied)
furthest_sample_of_stack = Trial(configuration=_only_dtypes, make=_tied_stack)
furthest_sample_in_runs = furthest_sample_of_stack
knn = Trial(configuration=lambda *arguments: slots_for(arguments[-1]), make=_nearest)
knn_distances = knn
ball_query = Trial(configuration=_last_argument, make=_shells)
list_edges = Trial(configuration=_only_dtypes, make=_found)
radius_query_in_any_dimension = Trial(configuration=_only_dtypes, make=_balls)
