import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.changing_numbers import allow_changing_numbers
from driveops.core.data_dependent import DataDependentOperator
from driveops.ops._shared.boxes.table import PARAMETERS, check_boxes
from driveops.ops.boxes import reference


def nms_bev(
    boxes: Tensor, scores: Tensor, iou_threshold: float, *, labels: Tensor | None = None, rotated: bool = True
) -> Tensor:
    """Non-maximum suppression: a box is dropped if its `box_iou_bev` with a better, kept one is above the threshold.

    Args:
        boxes: (N, 7 + E) or (N, 5).
        scores: (N,). Of equal scores the first is the better, and NaN counts as −inf.
        iou_threshold: From 0 to 1.
        labels: (N,) integers. Given these, a box suppresses only those of its own class.
        rotated: If False, every yaw counts as 0.

    Returns:
        The kept rows as int64, best first.
    """
    checks.tensors(boxes=boxes, scores=scores)
    checks.optional_tensors(labels=labels)
    threshold = checks.number("iou_threshold", iou_threshold, 0, 1)
    if not rotated:
        _check(boxes, scores, labels, threshold)
        before_yaw = boxes[:, :PARAMETERS][:, :-1]
        boxes = torch.nn.functional.pad(before_yaw, (0, 1))
    return _NMS.call(boxes, scores, labels, threshold)


def _check(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> None:
    check_boxes("boxes", boxes, (7, 5), (2,), "N", extras=True)
    checks.same_device("boxes", boxes, scores=scores, labels=labels)
    for name, tensor, dtypes in (("scores", scores, checks.FLOATS), ("labels", labels, checks.INTEGERS)):
        if tensor is not None:
            checks.rank(name, tensor, 1, "(N,)")
            checks.shape(name, tensor, (boxes.shape[0],), "(N,)")
            checks.dtype(name, tensor, dtypes)
    checks.number("iou_threshold", iou_threshold, 0, 1)


_NMS = DataDependentOperator(
    "nms_bev(Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold) -> Tensor",
    backends=Backends(__package__, cpu="cpu_nms", gpu="gpu_nms", onnx="onnx"),
    check=_check,
    allocate=lambda total, boxes, *_: boxes.new_empty(total, dtype=torch.int64),
    reference=reference.nms_bev,
)
allow_changing_numbers(_NMS, iou_threshold=0.5)

publish(nms_bev, main=_NMS)
