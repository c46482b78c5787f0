"""Rotated RoI align, and the IoU of quadrilaterals."""

from typing import Any

from torch import Tensor

from driveops.compat.shared import rotated
from driveops.compat.shared.names import gradients
from driveops.compat.shared.outputs import add_to, fill
from driveops.ops.roi.rotated.op import ALIGN


def roi_align_rotated_forward(input: Tensor, rois: Tensor, output: Tensor, *options: Any, **named: Any) -> None:
    fill(output=(output, ALIGN.call(*rotated.align_arguments(input, rois, *options, **named))))


def roi_align_rotated_backward(grad: Tensor, rois: Tensor, grad_input: Tensor, *options: Any, **named: Any) -> None:
    """The average is linear, so any input has the same gradient. mmcv gives `grad_input` the dtype of `rois`."""
    arguments = rotated.align_arguments(grad_input.detach(), rois, *options, **named)
    (gradient,) = gradients(ALIGN.name, grad.to(grad_input.dtype), *arguments, needed=[True])
    add_to(grad_input=(grad_input, gradient))


def box_iou_quadri(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    """`ious` may be flat."""
    found = rotated.quadrilateral_ratio(boxes1, boxes2, ("boxes1", "boxes2"), mode_flag == 0, aligned)
    fill(ious=(ious, found.flatten() if ious.dim() == 1 else found))
