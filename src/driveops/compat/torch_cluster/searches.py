"""Neighbours, as (2, E) edges from the queries `y` to the points `x`. `num_workers` is ignored."""

from typing import NamedTuple

import torch
from torch import Tensor

import driveops
from driveops.compat.torch_cluster.batches import as_points, count_points
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.points import any_dimension
from driveops.ops.points.neighbours import EDGES, MOST_NEAREST, radius_pairs

_FLOWS = ("source_to_target", "target_to_source")


class _Search(NamedTuple):
    points: Tensor
    queries: Tensor
    counts: Tensor
    query_counts: Tensor


@outside_graphs
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Takes `batch_size`. torch_geometric looks for that word here, and without a docstring ignores the package."""
    k = checks.integer("k", k, minimum=0)
    return torch.stack(EDGES.call(_nearest(_search(x, y, batch_x, batch_y, batch_size), k, cosine)))


@outside_graphs
def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Among more than `k` copies of a point, one may not find itself, and then keeps k + 1 neighbours."""
    checks.one_of("flow", flow, _FLOWS)
    k = checks.integer("k", k, minimum=0)
    found = _nearest(_search(x, x, batch, batch, batch_size), k if loop else k + 1, cosine)
    query, point = EDGES.call(found if loop else _without_loops(found))
    return torch.stack((point, query) if flow == "source_to_target" else (query, point))


@outside_graphs
def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    return _within(_search(x, y, batch_x, batch_y, batch_size), r, max_num_neighbors, ignore_same_index)


@outside_graphs
def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    checks.one_of("flow", flow, _FLOWS)
    edges = _within(_search(x, x, batch, batch, batch_size), r, max_num_neighbors, skips_loops=not loop)
    return edges.flip(0) if flow == "source_to_target" else edges


@outside_graphs
def nearest(x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None) -> Tensor:
    """Here `x` holds the queries."""
    queries, points, query_counts, counts = _search(x, y, batch_x, batch_y, None)
    found = _nearest(_Search(points, queries, counts, query_counts), 1, cosine=False).flatten()
    lonely = len(queries) - int((found >= 0).sum())
    if lonely:
        raise ValueError(f"each row of x must be finite and have a finite y in its batch element; {lonely} do not")
    return found


def _search(x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None) -> _Search:
    points = as_points("x", x)
    if x is y and batch_x is batch_y:
        (counts,) = count_points(batch_size, batch=(points, batch_x))
        return _Search(points, points, counts, counts)
    queries = as_points("y", y)
    checks.same_device("x", x, y=y)
    if x.numel() and y.numel():
        checks.dtype("y", y, (x.dtype,))
        if x.shape[1:].numel() != y.shape[1:].numel():
            raise ValueError(f"y must have as many coordinates as x, {tuple(x.shape)}; got {tuple(y.shape)}")
    counts, query_counts = count_points(batch_size, batch_x=(points, batch_x), batch_y=(queries, batch_y))
    return _Search(points, queries, counts, query_counts)


def _nearest(search: _Search, k: int, cosine: bool) -> Tensor:
    """(M, at most k) points, filled out with −1."""
    points, queries, counts, query_counts = search
    k = min(k, len(points))
    if k == 0 or len(queries) == 0:
        return counts.new_empty((len(queries), 0))
    if cosine:  # On the unit sphere, distances rise as cosines fall.
        points, queries = (each / each.norm(dim=1, keepdim=True) for each in (points, queries))
    if points.shape[1] > 3 or k > MOST_NEAREST:
        return any_dimension.NEAREST.call(points, queries, counts, query_counts, k)
    return driveops.knn(points, queries, k, counts=counts, query_counts=query_counts).indices


def _within(search: _Search, r: float, most: int, skips_loops: bool) -> Tensor:
    points, queries, counts, _ = search
    r = checks.number("r", r, minimum=0)
    most = min(checks.integer("max_num_neighbors", most, minimum=0, maximum=2**63 - 1), len(points))
    if most == 0 or len(queries) == 0:
        return counts.new_empty((2, 0))
    slots = most + 1 if skips_loops else most
    checks.fits_memory("max_num_neighbors", 12 * len(queries) * slots)
    find = any_dimension.IN_ANY_DIMENSION.call if points.shape[1] > 3 else radius_pairs
    edges = find(*search, slots, r)
    if not skips_loops:
        return edges
    query, point = edges
    # The spare slot was for the query itself, and only one that found itself may use it.
    rank = torch.arange(len(query), device=query.device) - torch.searchsorted(query, query)
    is_loop = query == point
    has_loop = torch.zeros_like(queries[:, 0], dtype=torch.int64).index_add_(0, query, is_loop.long())
    kept = (~is_loop & (rank < most + has_loop[query])).nonzero()[:, 0]
    return edges[:, kept]


def _without_loops(found: Tensor) -> Tensor:
    return found.where(found != torch.arange(len(found), device=found.device)[:, None], -1)
