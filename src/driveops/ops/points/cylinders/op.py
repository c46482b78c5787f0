from collections.abc import Sequence
from typing import Any

from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.operator import Operator
from driveops.ops.points import plan
from driveops.ops.points.cylinders import reference
from driveops.ops.points.neighbours import allocate_slots, validate_search


def cylinder_query(
    points: Tensor,
    queries: Tensor,
    rotations: Tensor,
    radius: float,
    span: Sequence[float],
    samples: int,
    *,
    counts: Tensor | None = None,
    query_counts: Tensor | None = None,
) -> Tensor:
    """The first `samples` points, by index, strictly inside a cylinder round each query. The rest is as for `knn`.

    Args:
        rotations: (…, M, 3, 3). The columns are a query's own axes, and the cylinder lies along the first. They need
            not be orthonormal: a point's coordinates are its offset's products with them.
        span: Where the cylinder starts and stops along its axis, counted from the query.

    Returns:
        (…, M, samples) int64 indices along N, filled out with −1.
    """
    checks.tensors(points=points, queries=queries, rotations=rotations)
    checks.optional_tensors(counts=counts, query_counts=query_counts)
    samples = checks.integer("samples", samples, 0)
    radius = checks.number("radius", radius, 0)
    return _WITHIN.call(
        points, queries, counts, query_counts, samples, rotations, radius, checks.floats("span", span, 2)
    )


def _infer(
    points: Tensor,
    queries: Tensor,
    counts: Any,
    query_counts: Any,
    samples: int,
    rotations: Tensor,
    radius: float,
    span: Sequence[float],
) -> Tensor:
    found = allocate_slots("samples", points, queries, counts, query_counts, samples)
    checks.shape("rotations", rotations, (*queries.shape[:-1], 3, 3), "(…, M, 3, 3)")
    checks.dtype("rotations", rotations, (points.dtype,))
    checks.same_device("points", points, rotations=rotations)
    checks.number("radius", radius, 0)
    start, stop = checks.floats("span", span, 2)
    if not start <= stop:
        raise ValueError(f"span must not stop before it starts, got {(start, stop)}")
    return found


_WITHIN = Operator(
    "cylinder_query(Tensor points, Tensor queries, Tensor? counts, Tensor? query_counts, SymInt samples, "
    "Tensor rotations, float radius, float[] span) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=_infer,
    reference=reference.cylinder_query,
    plan=plan.ball_query,
    validate=validate_search,
    differentiable=False,
)
allow_changing_numbers(_WITHIN, radius=1.0, span=(0.0, 1.0))

publish(cylinder_query, main=_WITHIN)
