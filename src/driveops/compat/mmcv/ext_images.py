"""Deformable attention, RoI align and focal loss."""

import functools
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.shared.focal_loss import sigmoid_focal_loss
from driveops.compat.shared.names import gradients_by_autograd
from driveops.compat.shared.outputs import add_gradients, add_to, fill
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
    fill(output=(output, _focal_loss(input, target, weight, gamma, alpha)))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    losses = functools.partial(_focal_loss, gamma=gamma, alpha=alpha)
    (gradient,) = gradients_by_autograd(losses, torch.ones_like(input), input, target, weight, of=1)
    fill(grad_input=(grad_input, gradient))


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


def _focal_loss(input: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    return sigmoid_focal_loss(input, target, gamma, alpha, weight if len(weight) else None, "none")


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
