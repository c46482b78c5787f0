import math

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.operator import Operator
from driveops.ops._shared.boxes.table import check_points_and_boxes
from driveops.ops.boxes import plan, reference


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """The first box that holds each point, or −1, as int64. A point on a face is inside. Autocast casts nothing.

    Args:
        points: (N, F) or (B, N, F), with x, y and z first.
        boxes: (M, 7 + E) or (B, M, 7 + E). One with a side that is not positive holds nothing, so zeros can pad.

    Returns:
        (N,) or (B, N).
    """
    checks.tensors(points=points, boxes=boxes)
    return _INSIDE.call(points, boxes, False)


def points_in_boxes_mask(points: Tensor, boxes: Tensor) -> Tensor:
    """As `points_in_boxes`, but (N, M) or (B, N, M) booleans: whether each point is in each box."""
    checks.tensors(points=points, boxes=boxes)
    return _INSIDE.call(points, boxes, True)


def _infer(points: Tensor, boxes: Tensor, every_box: bool) -> Tensor:
    check_points_and_boxes(points, boxes)
    if not every_box:
        return points.new_empty(points.shape[:-1], dtype=torch.int64)
    shape = (*points.shape[:-1], boxes.shape[-2])
    checks.fits_memory("every pair of points and boxes", math.prod(shape))
    return points.new_empty(shape, dtype=torch.bool)


_INSIDE = Operator(
    "points_in_boxes(Tensor points, Tensor boxes, bool every_box) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu_points"),
    infer=_infer,
    reference=reference.points_in_boxes,
    plan=plan.points_in_boxes,
    differentiable=False,
)

publish(points_in_boxes, points_in_boxes_mask, main=_INSIDE)
