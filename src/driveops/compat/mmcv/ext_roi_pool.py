"""RoI pooling, plain and deformable."""

import functools
from typing import Any

from torch import Tensor

from driveops.compat.shared.names import gradients_by_autograd
from driveops.compat.shared.outputs import add_to, fill
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.roi.deformable_pool import deformable_roi_pool
from driveops.ops.roi.max_pool import roi_max_pool, roi_max_pool_backward


def roi_pool_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    maxima, places = roi_max_pool(input, rois, (pooled_height, pooled_width), float(spatial_scale))
    fill(output=(output, maxima), argmax=(argmax, places))


def roi_pool_backward(grad: Tensor, rois: Tensor, argmax: Tensor, grad_input: Tensor, *_: float, **__: float) -> None:
    add_to(grad_input=(grad_input, roi_max_pool_backward(grad, rois, argmax, grad_input.shape)))


def deform_roi_pool_forward(input: Tensor, rois: Tensor, offset: Tensor, output: Tensor, **options: Any) -> None:
    fill(output=(output, _deform_roi_pool(input, offset, rois, **options)))


@outside_graphs
def deform_roi_pool_backward(
    grad: Tensor, input: Tensor, rois: Tensor, offset: Tensor, grad_input: Tensor, grad_offset: Tensor, **options: Any
) -> None:
    pool = functools.partial(_deform_roi_pool, **options)
    if offset.numel():
        found = gradients_by_autograd(pool, grad, input, offset, rois, of=2)
        add_to(grad_input=(grad_input, found[0]), grad_offset=(grad_offset, found[1]))
    else:
        (gradient,) = gradients_by_autograd(pool, grad, input, offset, rois, of=1)
        add_to(grad_input=(grad_input, gradient))


def _deform_roi_pool(
    input: Tensor,
    offset: Tensor,
    rois: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    gamma: float,
) -> Tensor:
    """An empty offset stands for none."""
    moves = offset if offset.numel() else None
    size = (pooled_height, pooled_width)
    return deformable_roi_pool(input, rois, moves, size, float(spatial_scale), sampling_ratio, float(gamma))
