"""Deformable attention, RoI align and focal loss."""

import functools
from typing import Any

from torch import Tensor

import driveops
from driveops.compat.shared.names import gradients_by_autograd
from driveops.compat.shared.outputs import add_gradients, add_to, fill
from driveops.core.operator import OPERATORS
from driveops.core.tensors import compute_dtype
from driveops.ops._shared.into import call_into
from driveops.ops.losses.focal import SIGMOID, sigmoid_arguments
from driveops.ops.roi.align import roi_align


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    return driveops.deformable_attention(value, shapes, starts, locations, weights)


def ms_deform_attn_backward(*tensors: Tensor, im2col_step: int) -> None:
    """Takes the forward pass's five tensors, the incoming gradient, and three gradients to add to."""
    outputs = dict(zip(("grad_value", "grad_sampling_loc", "grad_attn_weight"), tensors[6:], strict=True))
    add_gradients("deformable_attention", tensors[5], *tensors[:5], needed=[True] * 3, **outputs)


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    arguments = sigmoid_arguments(input, target, gamma, alpha, weight if len(weight) else None, "none")
    divisor = input.new_empty(())
    if output.shape != input.shape or not call_into(SIGMOID, arguments, [output, divisor]):
        fill(output=(output, SIGMOID.call(*arguments)[0].to(input.dtype)))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """Each loss depends on its own logit alone, so this is the gradient of their sum."""
    arguments = sigmoid_arguments(input.detach(), target, gamma, alpha, weight if len(weight) else None, "sum")
    one = input.new_ones((), dtype=compute_dtype(input.dtype))
    given = (one, one, *arguments, [True])  # The incoming gradient and the divisor.
    backward = OPERATORS["sigmoid_focal_loss_backward"]
    if grad_input.shape != input.shape or not call_into(backward, given, [grad_input]):
        fill(grad_input=(grad_input, backward.call(*given)[0]))


def roi_align_forward(
    input: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor, **options: Any
) -> None:
    fill(output=(output, _roi_align(input, rois, **options)))


def roi_align_backward(
    grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    """The average is linear, so any input has the same gradient."""
    (gradient,) = gradients_by_autograd(functools.partial(_roi_align, **options), grad, grad_input, rois, of=1)
    add_to(grad_input=(grad_input, gradient))


def _roi_align(
    input: Tensor,
    rois: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> Tensor:
    if pool_mode == 0:
        raise NotImplementedError("driveops does not supply mmcv._ext.roi_align_forward with pool_mode='max'")
    return roi_align(input, rois, (aligned_height, aligned_width), float(spatial_scale), sampling_ratio, bool(aligned))
