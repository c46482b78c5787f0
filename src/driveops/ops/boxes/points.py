import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks, memory
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.operator import Operator
from driveops.ops._shared.boxes.table import check_points_and_boxes
from driveops.ops._shared.into import can_overwrite, is_plain_cpu_call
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


def find_into(output: Tensor, points: Tensor, boxes: Tensor, every_box: bool) -> bool:
    """Has the CPU's kernel write either result as int32, if `output` is ready for that. Says whether it did."""
    if not (is_plain_cpu_call(points, boxes, output) and can_overwrite([output], [torch.int32], (points, boxes))):
        return False
    if output.shape != _result_shape(points, boxes, every_box):
        return False
    kernel: Any = _INSIDE.kernel("cpu")
    kernel(memory.prefer_huge_pages(output), points, boxes, every_box)
    torch.autograd.graph.increment_version(output)
    return True


def _result_shape(points: Tensor, boxes: Tensor, every_box: bool) -> tuple[int, ...]:
    check_points_and_boxes(points, boxes)
    return (*points.shape[:-1], boxes.shape[-2]) if every_box else tuple(points.shape[:-1])


def _infer(points: Tensor, boxes: Tensor, every_box: bool) -> Tensor:
    shape = _result_shape(points, boxes, every_box)
    if every_box:
        checks.fits_memory("every pair of points and boxes", math.prod(shape))
    return points.new_empty(shape, dtype=torch.bool if every_box else torch.int64)


_INSIDE = Operator(
    "points_in_boxes(Tensor points, Tensor boxes, bool every_box) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu_points"),
    infer=_infer,
    reference=reference.points_in_boxes,
    plan=plan.points_in_boxes,
    differentiable=False,
)

publish(points_in_boxes, points_in_boxes_mask, main=_INSIDE)
