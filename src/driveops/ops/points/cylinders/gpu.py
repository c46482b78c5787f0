"""Brute force, with the CPU's bits. Each query has a program, which reads its scan as `gpu_clouds` describes."""

from collections.abc import Sequence

import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, program, unfused_product
from driveops.ops.points.cylinders import gpu_plan
from driveops.ops.points.cylinders.reference import limits
from driveops.ops.points.gpu_clouds import coordinates, describe_search, load_centre, load_points, scan_span
from driveops.ops.points.gpu_search import append_hits, fill_out


def cylinder_query(
    output: Tensor,
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    samples: int,
    rotations: Tensor,
    radius: float,
    span: Sequence[float],
) -> None:
    plan = gpu_plan.cylinder_query(platform_of(points.device), points, queries, counts, query_counts, samples)
    search = describe_search(coordinates(points), points, queries, counts, query_counts)
    _find_in_cylinder(plan, *search, samples, rotations.contiguous(), *limits(points, radius, span), output)


@kernel
def _find_in_cylinder(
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
    rotations: tl.tensor,
    low: tl.tensor,
    high: tl.tensor,
    square: tl.tensor,
    output: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one query's row of (queries, samples) `output` with the first points in its cylinder, and then with −1."""
    query = program(INDEX)
    first, count, base = scan_span(query, per_scan, queries_per_scan, bounds, query_bounds, scans)
    centre = load_centre(centres + query * centre_stride, axis_stride, axes)
    first_axis = _load_column(rotations + 9 * query)
    second_axis = _load_column(rotations + 9 * query + 1)
    third_axis = _load_column(rotations + 9 * query + 2)
    start = tl.zeros_like(query)
    found = tl.zeros_like(query)
    while (start < count) & (found < samples):
        index = start + tl.arange(0, POINTS)
        x, y, z = load_points(xyz, total, first + index, index < count)
        offset = (x - centre[0], y - centre[1], z - centre[2])
        along = _project(offset, first_axis)
        beside = _project(offset, second_axis)
        above = _project(offset, third_axis)
        from_axis = unfused_product(beside, beside) + unfused_product(above, above)
        hits = (along > low) & (along < high) & (from_axis < square)
        found = append_hits(output + query * samples, found, samples, hits, base + index)
        start += POINTS
    fill_out(output + query * samples, found, samples, POINTS)


@triton.jit
def _load_column(top: tl.tensor) -> tl.tuple:
    return tl.load(top).to(tl.float32), tl.load(top + 3).to(tl.float32), tl.load(top + 6).to(tl.float32)


@triton.jit
def _project(offset: tl.tuple, axis: tl.tuple) -> tl.tensor:
    x = unfused_product(offset[0], axis[0])
    y = unfused_product(offset[1], axis[1])
    return (x + y) + unfused_product(offset[2], axis[2])
