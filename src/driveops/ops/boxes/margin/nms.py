import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.data_dependent import DataDependentOperator
from driveops.ops._shared.boxes.table import check_boxes
from driveops.ops.boxes.margin import reference


def nms_with_margin(boxes: Tensor, iou_threshold: float, margin: float) -> Tensor:
    """The kept rows of (N, 7) or (N, 5) f32 boxes that are sorted by score, with the overlap of `reference`."""
    return _NMS.call(boxes, iou_threshold, margin)


def _check(boxes: Tensor, iou_threshold: float, margin: float) -> None:
    check_boxes("boxes", boxes, (7, 5), (2,), "N")
    checks.dtype("boxes", boxes, (torch.float32,))
    checks.number("margin", margin, 0)


_NMS = DataDependentOperator(
    "nms_with_margin(Tensor boxes, float iou_threshold, float margin) -> Tensor",
    backends=Backends(__package__, cpu="cpu_nms", gpu="gpu"),
    check=_check,
    allocate=lambda total, boxes, *_: boxes.new_empty(total, dtype=torch.int64),
    reference=reference.nms_with_margin,
)
