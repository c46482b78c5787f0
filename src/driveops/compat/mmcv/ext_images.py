"""Deformable attention, RoI align and focal loss."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.shared.focal_loss import sigmoid_focal_loss
from driveops.compat.shared.graph_break import outside_graphs
from driveops.compat.shared.names import gradients, gradients_by_autograd
from driveops.compat.shared.outputs import add_to, fill
from driveops.core import checks
from driveops.core.tensors import compute_dtype

_FURTHEST_CORNER = 2**24
_MOST_SAMPLES = 2**26


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    return driveops.deformable_attention(value, shapes, starts, locations, weights)


def ms_deform_attn_backward(*tensors: Tensor, im2col_step: int) -> None:
    """Takes the forward pass's five tensors, the incoming gradient, and three gradients to add to."""
    found = gradients("deformable_attention", tensors[5], *tensors[:5], needed=[True] * 3)
    value, locations, weights = zip(tensors[6:], found, strict=True)
    add_to(grad_value=value, grad_sampling_loc=locations, grad_attn_weight=weights)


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
    import torchvision.ops

    checks.rank("input", input, 4, "(N, C, H, W)")
    checks.dtype("input", input, checks.FLOATS)
    checks.shape("rois", rois, (*rois.shape[:1], 5), "(K, 5)")
    bins = checks.integers("output_size", (aligned_height, aligned_width), 2, minimum=1)
    sampling_ratio = max(0, checks.integer("sampling_ratio", sampling_ratio, minimum=-checks.LARGEST_INT))
    shape = (len(rois), input.shape[1], *bins)
    for name, count in (("input", input.numel()), ("the output", math.prod(shape))):
        if count > checks.LARGEST_INT:  # torchvision counts them in 32 bits.
            raise ValueError(f"{name} must have at most {checks.LARGEST_INT:,} elements, got {count:,}")
    dtype = compute_dtype(input.dtype)  # In a half type, corners would overflow after they were checked.
    rois = rois.to(dtype)
    _check_rois(rois, len(input), bins, float(spatial_scale), sampling_ratio)
    if input.numel() == 0:  # torchvision would read the map's last pixel. This is a sum of none, with a gradient.
        return input.sum().expand(shape)
    pooled = torchvision.ops.roi_align(input.to(dtype), rois, bins, float(spatial_scale), sampling_ratio, bool(aligned))
    return pooled.to(input.dtype)


@outside_graphs
def _check_rois(rois: Tensor, images: int, bins: tuple[int, ...], scale: float, sampling_ratio: int) -> None:
    """torchvision reads whichever image a RoI names, makes integers of its corners, and tabulates all its samples."""
    if len(rois) == 0:
        return
    corners = rois[:, 1:].float() * scale
    sides = (corners[:, 2:] - corners[:, :2]).abs()
    first, last, reach, samples = torch.stack(
        (*rois[:, 0].float().aminmax(), corners.abs().max(), (sides + sides.new_tensor(bins[::-1])).prod(dim=1).max())
    ).tolist()
    if not 0 <= first <= last < images:
        raise ValueError(f"rois must name images from 0 to {images - 1}, got {first:g} to {last:g}")
    if not reach < _FURTHEST_CORNER:
        raise ValueError(f"rois must lie within {_FURTHEST_CORNER:,} pixels of the feature map's corner, got {reach:g}")
    samples = samples if sampling_ratio <= 0 else bins[0] * bins[1] * sampling_ratio**2
    if samples > _MOST_SAMPLES:
        raise ValueError(f"rois must each have at most {_MOST_SAMPLES:,} samples, got {samples:,.0f}")
