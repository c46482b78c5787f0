import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, memory, replay
from driveops.core.backends import Backends, load_function
from driveops.core.catalogue import publish
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.checks import IntOrInts
from driveops.core.data_dependent import DataDependentOperator
from driveops.core.operator import Operator
from driveops.core.results import result
from driveops.core.torch_private import never_traced
from driveops.ops._shared.boxes.table import check_points_and_boxes
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops._shared.links.gathering import NUMBER_POINTS, gather_rows
from driveops.ops._shared.links.op import SUM_LINKS
from driveops.ops._shared.reduction.op import REDUCE
from driveops.ops.roi import plan, reference


@result
class PooledPoints(NamedTuple):
    """From `roi_point_pool3d`."""

    points: Tensor
    counts: Tensor


def roi_aware_pool3d(
    points: Tensor,
    features: Tensor,
    boxes: Tensor,
    grid_size: IntOrInts,
    reduce: str = "max",
    max_points: int | None = None,
) -> Tensor:
    """Part-A2's pooling: cuts each box into a grid of its own, and reduces the features of the points in each cell.

    Only `features` has a gradient. A GPU has to wait for the number of points in the boxes. Autocast casts nothing.

    Args:
        points: (N, F) or (B, N, F), with x, y and z first.
        features: (N, C) or (B, N, C).
        boxes: (M, 7 + E) or (B, M, 7 + E), which hold points as for `points_in_boxes`.
        grid_size: Cells along a box's length, width and height.
        reduce: ``"max"`` or ``"mean"``, as `scatter_max` and `scatter_mean` do them.
        max_points: A cell uses only so many, the first by index.

    Returns:
        (…, M, X, Y, Z, C), with zeros in empty cells.
    """
    checks.one_of("reduce", reduce, ("max", "mean"))
    grid = checks.integers("grid_size", grid_size, 3, 1)
    most = checks.LARGEST_INT if max_points is None else checks.integer("max_points", max_points, 0)
    return pool_in_grids(points, features, boxes, None, grid, most, reduce)


def pool_in_grids(
    points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, grid: tuple[int, ...], most: int, reduce: str
) -> Tensor:
    """`roi_aware_pool3d` with checked numbers. A plain CPU call may have `hulls`, which `member_lists` describes."""
    if _takes_one_pass(points, features, boxes):
        return replay.run(_pool_in_one_pass, (points, features, boxes, hulls, grid, most, reduce))
    shape = _pooled_shape(points, features, boxes, grid)
    if hulls is None:
        rows, cells = MEMBERS.call(points, boxes, grid, most)
    else:
        find_members: Any = MEMBERS.kernel("cpu")
        rows, cells = find_members(points.detach(), boxes.detach(), grid, most, hulls)
    checks.fits_memory("every point in every box", rows.shape[0] * shape[-1] * features.element_size())
    return REDUCE.call(gather_rows(features.flatten(0, -2), rows), cells, math.prod(shape[:-1]), reduce).view(shape)


def _takes_one_pass(points: Tensor, features: Tensor, boxes: Tensor) -> bool:
    """Whether nothing needs the list of members, and the CPU's kernel can read the features where they lie."""
    if not (isinstance(features, Tensor) and is_plain_cpu_call(points, features, boxes)):
        return False
    needs_graph = features.requires_grad and torch.is_grad_enabled()
    return not needs_graph and features.stride()[-1:] == (1,)


@never_traced
def _pool_in_one_pass(
    points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, grid: tuple[int, ...], most: int, reduce: str
) -> Tensor:
    output = memory.prefer_huge_pages(features.new_empty(_pooled_shape(points, features, boxes, grid)))
    load_function(f"{__package__}.cpu_pooling", "pool")(output, points, features, boxes, hulls, most, reduce)
    return output


def _pooled_shape(points: Tensor, features: Tensor, boxes: Tensor, grid: tuple[int, ...]) -> tuple[int, ...]:
    _check(points, features, boxes)
    shape = (*boxes.shape[:-1], *grid, features.shape[-1])
    checks.fits_memory("grid_size", math.prod(shape[:-1]) * (8 + shape[-1] * features.element_size()))
    return shape


def roi_point_pool3d(points: Tensor, features: Tensor, boxes: Tensor, samples: int) -> PooledPoints:
    """PointRCNN's pooling: the first `samples` points of each box, which repeat in turn if there are fewer.

    The arguments are as for `roi_aware_pool3d`. Coordinates and features have gradients.

    Returns:
        (…, M, samples, 3 + C), each point's x, y and z and then its features, with zeros for an empty box; and (…, M)
        int64, how many distinct points each box gave.
    """
    samples = checks.integer("samples", samples, 1)
    return PooledPoints(*replay.run_operators(_gather_first_points, points, features, boxes, samples))


def _gather_first_points(points: Tensor, features: Tensor, boxes: Tensor, samples: int) -> tuple[Tensor, Tensor]:
    _check(points, features, boxes)
    row_bytes = (3 + features.shape[-1]) * features.element_size()
    checks.fits_memory("samples", math.prod(boxes.shape[:-1]) * samples * row_bytes)
    index, counts = FIRST_POINTS.call(points, boxes, samples, False)
    return gather_rows(torch.cat((points[..., :3], features), dim=-1), index), counts


def _check(points: Tensor, features: Tensor, boxes: Tensor) -> None:
    checks.tensors(points=points, features=features, boxes=boxes)
    check_points_and_boxes(points, boxes)
    checks.dtype("features", features, checks.FLOATS)
    checks.shape("features", features, (*points.shape[:-1], *features.shape[-1:]), "(…, N, C)")
    checks.same_device("points", points, features=features)


def _check_members(points: Tensor, boxes: Tensor, grid: list[int], max_points: int) -> None:
    check_points_and_boxes(points, boxes)
    checks.integer("max_points", max_points, 0)
    checks.fits_memory("grid_size", 8 * math.prod(checks.one_for_each_axis("grid_size", grid, 3, 1)))


def _infer_first(points: Tensor, boxes: Tensor, samples: int, _: bool) -> list[Tensor]:
    check_points_and_boxes(points, boxes)
    checks.fits_memory("samples", 8 * checks.integer("samples", samples, 1) * math.prod(boxes.shape[:-1]))
    return [boxes.new_empty(shape, dtype=torch.int64) for shape in ((*boxes.shape[:-1], samples), boxes.shape[:-1])]


MEMBERS = DataDependentOperator(
    "roi_members(Tensor points, Tensor boxes, int[] grid_size, int max_points) -> (Tensor, Tensor)",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    check=_check_members,
    allocate=lambda total, points, *_: tuple(points.new_empty(total, dtype=torch.int64) for _ in range(2)),
    reference=reference.roi_members,
    plan=plan.roi_members,
    padding=-1,
)
allow_changing_numbers(MEMBERS)
# With `from_floor`, a box's z is that of its bottom face.
FIRST_POINTS = Operator(
    "roi_first_points(Tensor points, Tensor boxes, SymInt samples, bool from_floor) -> Tensor[]",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=_infer_first,
    reference=reference.roi_first_points,
    plan=plan.roi_first_points,
    differentiable=False,
)

publish(roi_aware_pool3d, main=MEMBERS, helpers=(NUMBER_POINTS, SUM_LINKS, REDUCE))
publish(roi_point_pool3d, main=FIRST_POINTS, helpers=(NUMBER_POINTS, SUM_LINKS))
