import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, memory, replay, symbols
from driveops.core.backends import Backends, is_on_gpu, load_function
from driveops.core.catalogue import publish
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.operator import Operator
from driveops.core.results import result
from driveops.core.torch_private import never_traced
from driveops.ops._shared import scans
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops.points import plan, reference

MOST_NEAREST = 1024  # A query's time grows with the square of k.


@result
class Neighbours(NamedTuple):
    """From `knn`."""

    distances: Tensor
    indices: Tensor


@result
class Edges(NamedTuple):
    """From `radius_query`."""

    queries: Tensor
    points: Tensor


def knn(
    points: Tensor, queries: Tensor, k: int, *, counts: Tensor | None = None, query_counts: Tensor | None = None
) -> Neighbours:
    """The `k` nearest points to each query, in its own scan. There is no gradient, and autocast casts nothing.

    Args:
        points: (N, F) or (B, N, F), with x, y and z first; or x and y alone. One that is not finite is never found.
        queries: (M, F) or (B, M, F).
        counts: (B,), if `points` is B scans stacked; and `query_counts` likewise.

    Returns:
        (…, M, k) Euclidean distances in rising order, and their int64 indices along N. Ties go to the lowest index.
        Where the points run out they are +inf and −1.
    """
    checks.tensors(points=points, queries=queries)
    checks.optional_tensors(counts=counts, query_counts=query_counts)
    arguments = (points, queries, counts, query_counts, checks.integer("k", k, 0))
    is_eager = not (torch.compiler.is_compiling() or torch.jit.is_tracing())  # A graph may run on another device.
    if is_eager and is_on_gpu(points):
        return Neighbours(*_DISTANCES.call(*arguments))
    squares, indices = NEAREST.call(*arguments)
    return Neighbours(squares.sqrt().to(points.dtype), indices)


def ball_query(
    points: Tensor,
    queries: Tensor,
    radius: float,
    samples: int,
    *,
    min_radius: float = 0.0,
    counts: Tensor | None = None,
    query_counts: Tensor | None = None,
) -> Tensor:
    """The first `samples` points, by index, with ``min_radius ≤ distance < radius``. The rest is as for `knn`.

    Returns:
        (…, M, samples) int64 indices along N, filled out with −1.
    """
    return query_shell(points, queries, radius, samples, min_radius, counts, query_counts, with_centre=False)


def radius_query(
    points: Tensor,
    queries: Tensor,
    radius: float,
    max_points: int,
    *,
    counts: Tensor | None = None,
    query_counts: Tensor | None = None,
) -> Edges:
    """What `ball_query` finds, as the edges of a graph, whose number a GPU has to wait for.

    Args:
        max_points: A query keeps only so many, the first by index. Room for that many is taken meanwhile.

    Returns:
        (E,) queries and (E,) points, sorted by query and then by point. In a batch they count through all B·M and B·N.
    """
    max_points = checks.integer("max_points", max_points, 0)
    radius = checks.number("radius", radius, 0)
    if is_plain_cpu_call(points, queries, counts, query_counts):
        return Edges(*_search_on_cpu("list_edges", points, queries, counts, query_counts, max_points, radius))
    checks.tensors(points=points, queries=queries)
    checks.fits_memory("max_points", _slot_bytes(queries, max_points))
    found = ball_query(points, queries, radius, max_points, counts=counts, query_counts=query_counts).flatten(0, -2)
    query, point = EDGES.call(found)
    return Edges(query, point if points.dim() == 2 else point + query // queries.shape[1] * points.shape[1])


def radius_pairs(
    points: Tensor, queries: Tensor, counts: Tensor, query_counts: Tensor, max_points: int, radius: float
) -> Tensor:
    """The edges of `radius_query`, stacked as (2, E). The two numbers must already have been checked."""
    if is_plain_cpu_call(points, queries, counts, query_counts):
        return _search_on_cpu("list_pairs", points, queries, counts, query_counts, max_points, radius)
    return torch.stack(radius_query(points, queries, radius, max_points, counts=counts, query_counts=query_counts))


@never_traced
def _search_on_cpu(listing: str, *arguments: Any) -> Any:
    """`listing` names the function of `cpu_edges` that lays out the result."""
    return load_function(f"{__package__}.cpu_edges", listing)(replay.run(_find_rows_on_cpu, arguments))


def _find_rows_on_cpu(
    points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, max_points: int, radius: float
) -> Tensor:
    """(all queries, max_points). The kernel itself counts through the points of all scans."""
    checks.tensors(points=points, queries=queries)
    checks.optional_tensors(counts=counts, query_counts=query_counts)
    found = memory.prefer_huge_pages(allocate_slots("max_points", points, queries, counts, query_counts, max_points))
    replay.check_values(validate_search, points, queries, counts, query_counts)
    search: Any = _WITHIN.kernel("cpu")
    shell = {"min_radius": 0.0, "radius": radius, "with_centre": False}
    search(found, points, queries, counts, query_counts, max_points, **shell, through_all_scans=True)
    return found.flatten(0, -2)


def query_shell(
    points: Tensor,
    queries: Tensor,
    radius: float,
    samples: int,
    min_radius: float,
    counts: Tensor | None,
    query_counts: Tensor | None,
    with_centre: bool,
) -> Tensor:
    """`ball_query`. With `with_centre`, a point that lies on the query is found whatever the `min_radius`."""
    checks.tensors(points=points, queries=queries)
    checks.optional_tensors(counts=counts, query_counts=query_counts)
    min_radius = checks.number("min_radius", min_radius, 0)
    radius = checks.number("radius", radius, 0)
    samples = checks.integer("samples", samples, 0)
    return _WITHIN.call(points, queries, counts, query_counts, samples, min_radius, radius, with_centre)


def _slot_bytes(queries: Tensor, slots: int) -> int:
    """An index and a distance for each."""
    return 12 * math.prod(queries.shape[:-1]) * slots


def allocate_slots(name: str, points: Tensor, queries: Tensor, counts: Any, query_counts: Any, slots: int) -> Tensor:
    scans.check_search(points, queries, counts, query_counts)
    checks.size(name, slots)
    checks.fits_memory(name, _slot_bytes(queries, slots))
    return queries.new_empty((*queries.shape[:-1], slots), dtype=torch.int64)


def _infer_nearest(points: Tensor, queries: Tensor, counts: Any, query_counts: Any, k: int) -> list[Tensor]:
    if not symbols.holds(k <= MOST_NEAREST):
        raise ValueError(f"k must be at most {MOST_NEAREST}, got {k}")
    indices = allocate_slots("k", points, queries, counts, query_counts, k)
    return [torch.empty_like(indices, dtype=torch.promote_types(points.dtype, torch.float32)), indices]


def _infer_distances(points: Tensor, *rest: Any) -> list[Tensor]:
    _, indices = _infer_nearest(points, *rest)
    return [torch.empty_like(indices, dtype=points.dtype), indices]


def _infer_within(
    points: Tensor,
    queries: Tensor,
    counts: Any,
    query_counts: Any,
    samples: int,
    min_radius: float,
    radius: float,
    _: bool,
) -> Tensor:
    checks.number("min_radius", min_radius, 0)
    checks.number("radius", radius, 0)
    return allocate_slots("samples", points, queries, counts, query_counts, samples)


def _check_found(found: Tensor) -> None:
    checks.rank("found", found, 2, "(M, samples)")
    checks.dtype("found", found, (torch.int64,))


def validate_search(
    points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, *_: Any
) -> None:
    scans.validate_counts("counts", points, counts)
    scans.validate_counts("query_counts", queries, query_counts)


_CLOUDS = "Tensor points, Tensor queries, Tensor? counts, Tensor? query_counts"
NEAREST = Operator(
    f"knn({_CLOUDS}, SymInt k) -> Tensor[]",
    backends=Backends(__package__, cpu="cpu_knn", gpu="gpu_search"),
    infer=_infer_nearest,
    reference=reference.knn,
    plan=plan.knn,
    validate=validate_search,
    differentiable=False,
)
# Where `knn` gives squares, this takes their roots too, which spares a GPU two launches.
_DISTANCES = Operator(
    f"knn_distances({_CLOUDS}, SymInt k) -> Tensor[]",
    backends=Backends(__package__, gpu="gpu_search"),
    infer=_infer_distances,
    reference=reference.knn_distances,
    plan=plan.knn,
    validate=validate_search,
    differentiable=False,
)
_WITHIN = Operator(
    f"ball_query({_CLOUDS}, SymInt samples, float min_radius, float radius, bool with_centre) -> Tensor",
    backends=Backends(__package__, cpu="cpu_ball_query", gpu="gpu_search"),
    infer=_infer_within,
    reference=reference.ball_query,
    plan=plan.ball_query,
    validate=validate_search,
    differentiable=False,
)
allow_changing_numbers(_WITHIN, min_radius=0.0, radius=1.0)
EDGES = DataDependentOperator(
    "list_edges(Tensor found) -> (Tensor, Tensor)",
    backends=Backends(__package__, cpu="cpu_edges", gpu="gpu_edges"),
    check=_check_found,
    allocate=lambda total, found: (found.new_empty(total), found.new_empty(total)),
    reference=reference.list_edges,
)

publish(knn, main=NEAREST, helpers=(_DISTANCES,))
publish(ball_query, main=_WITHIN)
publish(radius_query, main=_WITHIN, helpers=(EDGES,))
