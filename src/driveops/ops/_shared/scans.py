"""The three forms of a cloud: one (N, F) scan, a (B, N, F) batch, and (N, F) scans stacked, with their (B,) counts."""

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.plan import Plan, ceil_div, streaming_plan
from driveops.core.platform import Platform
from driveops.core.tensors import compute_dtype

_WORK_PER_POINT = 128


def check_cloud(name: str, points: Tensor, counts_name: str, counts: Tensor | None) -> None:
    if points.dim() not in ((2, 3) if counts is None else (2,)) or points.shape[-1] < 2:
        layout = "(N, F) or (B, N, F)" if counts is None else f"(N, F), beside {counts_name},"
        raise ValueError(f"{name} must have shape {layout} with F at least 2, got {tuple(points.shape)}")
    checks.dtype(name, points, checks.FLOATS)
    if counts is not None:
        checks.rank(counts_name, counts, 1, "(B,)")
        checks.dtype(counts_name, counts, checks.INTEGERS)
        checks.same_device(name, points, **{counts_name: counts})


def check_search(points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None) -> None:
    if (counts is None) != (query_counts is None):
        raise ValueError("counts and query_counts must be given together, got one of them")
    check_cloud("points", points, "counts", counts)
    check_cloud("queries", queries, "query_counts", query_counts)
    checks.same_device("points", points, queries=queries)
    checks.dtype("queries", queries, (points.dtype,))
    checks.shape(
        "queries", queries, (*points.shape[:-2], *queries.shape[-2:]), "(B, M, F)" if points.dim() == 3 else "(M, F)"
    )
    if bool(points.shape[-1] == 2) != bool(queries.shape[-1] == 2):
        raise ValueError(f"queries must have a z if points do, and only then; got {tuple(queries.shape)}")
    if counts is not None and query_counts is not None:
        checks.shape("query_counts", query_counts, tuple(counts.shape), "(B,)")


def validate_counts(name: str, points: Tensor, counts: Tensor | None) -> None:
    # Reading a GPU's counts would stall its stream. There, `bounds` keeps them within the points.
    if counts is not None and not counts.is_cuda:
        values = counts.tolist()
        if sum(values) != len(points) or min(values, default=0) < 0:
            raise ValueError(
                f"{name} must not be negative and must add up to the {len(points)} rows, got {values[:32]}"
            )


def count_scans(points: Tensor, counts: Tensor | None) -> int:
    return points.shape[:-2].numel() if counts is None else counts.shape[0]


def bounds(points: Tensor, counts: Tensor | None) -> Tensor:
    """(B + 1,): scan b has the rows from ``bounds[b]`` to ``bounds[b + 1]``, of all that the cloud has."""
    if counts is None:
        return torch.arange(count_scans(points, counts) + 1, device=points.device) * points.shape[-2]
    return torch.nn.functional.pad(counts.clamp(0, len(points)).cumsum(0), (1, 0)).clamp(max=len(points))


def coordinates(points: Tensor) -> Tensor:
    """(3, all points), contiguous and in the compute dtype. Points in a plane have z = 0."""
    axes = points.detach().flatten(0, -2)[:, :3].T.to(compute_dtype(points.dtype))
    return (axes if len(axes) == 3 else torch.nn.functional.pad(axes, (0, 0, 0, 1))).contiguous()


def plan_scans(scans: int, points: int, platform: Platform) -> Plan:
    """For building trees and for sampling, whose steps within a scan depend on one another."""
    return streaming_plan("scan", scans, _WORK_PER_POINT * ceil_div(points, max(1, scans)), platform)
