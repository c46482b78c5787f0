"""The operators that find points for vector pooling. None has a gradient.

A query's neighbours are the points of its scan in the cube round it, or in the ball inside that. M counts the queries
of all scans, and a point is named by its row among all. A grid has G cells, numbered with z fastest.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.operator import Operator
from driveops.core.tensors import compute_dtype
from driveops.ops._shared import scans
from driveops.ops.points.neighbours import validate_search
from driveops.ops.points.vector_pooling import plan, reference

LARGEST_RADIUS = 1e18  # Its square is finite in f32, so no point at infinity is found.


class Search(NamedTuple):
    """The first arguments of `NEIGHBOURS`, and all those of `FIRST_IN_CELLS`."""

    points: Tensor
    queries: Tensor
    counts: Tensor | None
    query_counts: Tensor | None
    radius: float
    ball: bool
    grid: tuple[int, ...]
    spills: bool  # As in OpenPCDet, a point on an upper face is one cell beyond the grid, and so in the next line.


def check_search(search: Search) -> None:
    scans.check_search(search.points, search.queries, search.counts, search.query_counts)
    checks.number("radius", search.radius, 0, LARGEST_RADIUS)
    cells = math.prod(checks.one_for_each_axis("grid_size", search.grid, 3, 1))
    checks.fits_memory("grid_size", 32 * cells)
    checks.fits_memory("grid_size", 32 * cells * math.prod(search.queries.shape[:-1]))


def _infer_first(*arguments: Any) -> list[Tensor]:
    search = Search(*arguments)
    check_search(search)
    points = search.points
    shape = (math.prod(search.queries.shape[:-1]), math.prod(search.grid))
    return [
        points.new_empty(shape, dtype=torch.int64),
        points.new_empty((*shape, 3), dtype=compute_dtype(points.dtype)),
    ]


def _check_neighbours(*arguments: Any) -> None:
    *search, most, _ = arguments
    check_search(Search(*search))
    checks.integer("max_points", most, 0)


def _infer_nearest(points: Tensor, targets: Tensor, rows: Tensor, spans: Tensor) -> list[Tensor]:
    checks.rank("points", points, 2, "(N, 3)")
    checks.shape("points", points, (points.shape[0], 3), "(N, 3)")
    checks.dtype("points", points, checks.FLOATS)
    checks.rank("targets", targets, 3, "(M, G, 3)")
    checks.shape("targets", targets, (*targets.shape[:2], 3), "(M, G, 3)")
    checks.dtype("targets", targets, (points.dtype,))
    checks.rank("rows", rows, 1, "(E,)")
    checks.dtype("rows", rows, checks.INTEGERS)
    checks.shape("spans", spans, (targets.shape[0], 2), "(M, 2)")
    checks.dtype("spans", spans, checks.INTEGERS)
    checks.same_device("points", points, targets=targets, rows=rows, spans=spans)
    return [targets.new_empty(targets.shape, dtype=dtype) for dtype in (compute_dtype(points.dtype), torch.int64)]


def _validate_runs(points: Tensor, targets: Tensor, rows: Tensor, spans: Tensor) -> None:
    checks.index_within("rows", rows, len(points))
    # Reading a GPU's spans would stall its stream. There, what lies outside the rows is skipped.
    if not spans.is_cuda:
        is_outside = (spans < 0).any(dim=1) | (spans[:, 1] > len(rows) - spans[:, 0])
        if is_outside.any():
            start, length = spans[is_outside][0].tolist()
            raise ValueError(f"spans must lie within the {len(rows)} rows, got the start {start} and length {length}")


_SEARCH = (
    "Tensor points, Tensor queries, Tensor? counts, Tensor? query_counts, float radius, bool ball, int[] grid_size, "
    "bool spills"
)
_BACKENDS = Backends(__package__, cpu="cpu", gpu="gpu")

# Gives (M, G) rows, the lowest in each cell or −1, and their (M, G, 3) offsets from the query, or zeros.
FIRST_IN_CELLS = Operator(
    f"first_in_cells({_SEARCH}) -> Tensor[]",
    backends=_BACKENDS,
    infer=_infer_first,
    reference=reference.first_in_cells,
    plan=plan.first_in_cells,
    validate=validate_search,
    differentiable=False,
)
allow_changing_numbers(FIRST_IN_CELLS, radius=1.0)

# Gives the (E,) rows of each query's first `max_points` neighbours, by query and then by row, and (M + 1,) where each
# query's start. If it `locates` them, their (E,) cells of all M·G and (E, 3) offsets follow; otherwise those are empty.
NEIGHBOURS = DataDependentOperator(
    f"cube_neighbours({_SEARCH}, int max_points, bool locates) -> (Tensor, Tensor, Tensor, Tensor)",
    backends=_BACKENDS,
    check=_check_neighbours,
    allocate=lambda total, points, queries, *rest: reference.allocate_neighbours(total, queries, locates=rest[-1]),
    reference=reference.cube_neighbours,
    plan=plan.cube_neighbours,
    validate=validate_search,
    padding=-1,
)
allow_changing_numbers(NEIGHBOURS, radius=1.0)

# Query m has G targets, and the run of `rows` with the start and length in ``spans[m]``. This gives each target's three
# nearest points in the run: their (M, G, 3) squared distances in rising order, and their rows. Earlier ones win ties.
# The nearest also takes the places for which there is no point, and an empty run gives +inf and −1.
NEAREST_IN_RUNS = Operator(
    "three_nearest_in_runs(Tensor points, Tensor targets, Tensor rows, Tensor spans) -> Tensor[]",
    backends=Backends(__package__, cpu="cpu_nearest", gpu="gpu_nearest"),
    infer=_infer_nearest,
    reference=reference.three_nearest_in_runs,
    plan=plan.three_nearest_in_runs,
    validate=_validate_runs,
    differentiable=False,
)
