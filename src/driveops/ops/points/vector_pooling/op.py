import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, memory, replay
from driveops.core.backends import load_function
from driveops.core.catalogue import publish
from driveops.core.checks import IntOrInts
from driveops.core.results import result
from driveops.core.torch_private import never_traced
from driveops.ops._shared import scans
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops._shared.links.gathering import sum_rows
from driveops.ops._shared.links.op import LIST_LINKS, SUM_LINKS
from driveops.ops.points.neighbours import validate_search
from driveops.ops.points.vector_pooling.searches import FIRST_IN_CELLS, LARGEST_RADIUS, NEIGHBOURS, Search, check_search


@result
class PooledVectors(NamedTuple):
    """From `vector_pool`."""

    features: Tensor
    offsets: Tensor
    counts: Tensor


class Pooled(NamedTuple):
    """For all M·G cells."""

    features: Tensor  # (M·G, C)
    offsets: Tensor  # (M·G, 3)
    counts: Tensor  # (M·G,)


def vector_pool(
    points: Tensor,
    features: Tensor,
    queries: Tensor,
    radius: float,
    grid_size: IntOrInts,
    reduce: str = "mean",
    max_points: int | None = None,
    *,
    ball: bool = False,
    counts: Tensor | None = None,
    query_counts: Tensor | None = None,
) -> PooledVectors:
    """PV-RCNN++'s pooling: cuts the cube round each query into a grid, and reduces the points in each cell.

    Only `features` has a gradient. For a mean, a GPU has to wait for the number of points. Autocast casts nothing.

    Args:
        points: (N, F) or (B, N, F), as for `knn`; and so are `queries`, `counts` and `query_counts`.
        features: (N, C) or (B, N, C).
        radius: Half the cube's side. A point on a face is inside.
        grid_size: Cells along x, y and z.
        reduce: ``"mean"``, or ``"first"`` for the point with the lowest index.
        max_points: A query uses only so many, the first by index. Those that ``"first"`` passes over do not count.
        ball: Leave out the points that are further than `radius` from the query.

    Returns:
        (…, M, X, Y, Z, C) features; (…, M, X, Y, Z, 3) offsets of the points from the query, reduced in the same way;
        and (…, M, X, Y, Z) int64, how many points each cell used. All are zero for an empty cell.
    """
    checks.one_of("reduce", reduce, ("mean", "first"))
    grid = checks.integers("grid_size", grid_size, 3, 1)
    most = checks.LARGEST_INT if max_points is None else checks.integer("max_points", max_points, 0)
    radius = checks.number("radius", radius, 0, LARGEST_RADIUS)
    search = Search(points, queries, counts, query_counts, radius, bool(ball), grid, spills=False)
    if reduce == "mean" and is_plain_cpu_call(features, *search) and not _gets_gradient(features):
        return _pool_on_cpu(search, features, most)

    shape = _check(search, features)
    rows = features.flatten(0, -2)
    if reduce == "first":
        pooled, _ = pool_first(search, rows, most)
    else:
        pooled, _, _ = pool_all(search, rows, most, averages=True)
    return PooledVectors(
        pooled.features.view(*shape, features.shape[-1]),
        pooled.offsets.to(points.dtype).view(*shape, 3),
        pooled.counts.view(shape),
    )


def _gets_gradient(features: Tensor) -> bool:
    return features.requires_grad and torch.is_grad_enabled()


def _check(search: Search, features: Tensor) -> tuple[int, ...]:
    """Gives the shape of all cells, (…, M, X, Y, Z)."""
    checks.tensors(points=search.points, features=features, queries=search.queries)
    checks.optional_tensors(counts=search.counts, query_counts=search.query_counts)
    scans.check_cloud("points", search.points, "counts", search.counts)
    check_features(search.points, features)
    shape = (*search.queries.shape[:-1], *search.grid)
    checks.fits_memory("grid_size", math.prod(shape) * (32 + features.shape[-1] * features.element_size()))
    return shape


@never_traced
def _pool_on_cpu(search: Search, features: Tensor, most: int) -> PooledVectors:
    return PooledVectors(*replay.run(_average_on_cpu, (features, most, *search)))


def _average_on_cpu(features: Tensor, most: int, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """`pool_all` without its lists, and so with no size to wait for. The arguments are those of a `Search`."""
    search = Search(*arguments)
    shape = _check(search, features)
    check_search(search)
    replay.check_values(validate_search, *search)
    output = (
        features.new_empty((*shape, features.shape[-1])),
        search.points.new_empty((*shape, 3)),
        features.new_empty(shape, dtype=torch.int64),
    )
    for tensor in output:
        memory.prefer_huge_pages(tensor)
    load_function(f"{__package__}.cpu_means", "average_cells")(output, search, features, most)
    return output


def check_features(points: Tensor, features: Tensor) -> None:
    checks.dtype("features", features, checks.FLOATS)
    checks.shape("features", features, (*points.shape[:-1], *features.shape[-1:]), "(…, N, C)")
    checks.same_device("points", points, features=features)


def pool_first(search: Search, features: Tensor, most: int) -> tuple[Pooled, Tensor]:
    """Of (N, C) features. It also gives each cell's row, as (M·G,), or −1."""
    rows, offsets = FIRST_IN_CELLS.call(*search)
    if most < rows.shape[1]:
        ranks = rows.where(rows >= 0, features.shape[0]).argsort(dim=1).argsort(dim=1)
        rows = rows.where(ranks < most, -1)
        offsets = offsets.where(rows[..., None] >= 0, 0)
    rows = rows.flatten()
    return Pooled(sum_rows(features, None, rows, rows.shape), offsets.flatten(0, 1), (rows >= 0).long()), rows


def pool_all(search: Search, features: Tensor, most: int, averages: bool) -> tuple[Pooled, Tensor, Tensor]:
    """Of (N, C) features: sums, unless it `averages`. It also gives the (E,) rows that it used, and their cells."""
    rows, _, cells, offsets = NEIGHBOURS.call(*search, most, True)
    size = math.prod(search.queries.shape[:-1]) * math.prod(search.grid)
    order, starts = LIST_LINKS.call(cells, size)
    counts = starts.diff()
    weights = None
    if averages:  # Each term is divided, since a sum may overflow a half type.
        weights = counts[cells].to(torch.promote_types(features.dtype, torch.float32)).reciprocal()
    pooled = SUM_LINKS.call(features, weights, rows, cells, order, starts, size)
    offsets = SUM_LINKS.call(offsets, None, None, cells, order, starts, size)
    return Pooled(pooled, offsets / counts.clamp(min=1)[:, None] if averages else offsets, counts), rows, cells


publish(vector_pool, main=NEIGHBOURS, helpers=(FIRST_IN_CELLS, LIST_LINKS, SUM_LINKS))
