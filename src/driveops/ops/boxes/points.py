import math

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.operator import Operator
from driveops.ops.boxes import reference
from driveops.ops.boxes.plan import plan_points
from driveops.ops.boxes.table import check_boxes


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """The first box that holds each point, or −1, as int64. A point on a face is inside. Autocast casts nothing.

    Args:
        points: (N, F) or (B, N, F), with x, y and z first.
        boxes: (M, 7) or (B, M, 7). One with a side that is not positive holds nothing, so zeros can pad a batch.

    Returns:
        (N,) or (B, N).
    """
    checks.tensors(points=points, boxes=boxes)
    return _INSIDE.call(points, boxes, False)


def points_in_boxes_mask(points: Tensor, boxes: Tensor) -> Tensor:
    """As `points_in_boxes`, but (N, M) or (B, N, M) booleans: whether each point is in each box."""
    checks.tensors(points=points, boxes=boxes)
    return _INSIDE.call(points, boxes, True)


def check_points_and_boxes(points: Tensor, boxes: Tensor) -> None:
    if points.dim() not in (2, 3) or points.shape[-1] < 3:
        raise ValueError(f"points must have shape (N, F) or (B, N, F) with F at least 3, got {tuple(points.shape)}")
    checks.dtype("points", points, checks.FLOATS)
    check_boxes("boxes", boxes, (7,), (points.dim(),), "M" if points.dim() == 2 else "B, M")
    checks.shape("boxes", boxes, (*points.shape[:-2], *boxes.shape[-2:]), "(B, M, 7)")
    checks.same_device("points", points, boxes=boxes)


def _infer(points: Tensor, boxes: Tensor, every_box: bool) -> Tensor:
    check_points_and_boxes(points, boxes)
    if not every_box:
        return points.new_empty(points.shape[:-1], dtype=torch.int64)
    shape = (*points.shape[:-1], boxes.shape[-2])
    checks.fits_memory("every pair of points and boxes", math.prod(shape))
    return points.new_empty(shape, dtype=torch.bool)


_INSIDE = Operator(
    "points_in_boxes(Tensor points, Tensor boxes, bool every_box) -> Tensor",
    package=__package__,
    infer=_infer,
    reference=reference.points_in_boxes,
    plan=lambda platform, points, boxes, _: plan_points(points.shape[:-1].numel(), boxes.shape[-2], platform),
    differentiable=False,
)
