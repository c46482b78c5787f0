"""Deformable convolution and attention, RoI align and focal loss. Scratch tensors and group counts are not needed."""

from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.shared.focal_loss import sigmoid_focal_loss
from driveops.compat.shared.names import gradients
from driveops.core import checks
from driveops.ops.deform_conv.op import window_arguments

_PLAIN = ("dH", "dW", "padH", "padW", "dilationH", "dilationW")
_MODULATED = ("stride_h", "stride_w", "pad_h", "pad_w", "dilation_h", "dilation_w")
_FURTHEST_CORNER, _MOST_SAMPLES = 2**24, 2**26


def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **sizes: int
) -> None:
    output.copy_(driveops.deform_conv2d(input, offset, weight, None, *_window(sizes, _PLAIN)))


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    *_: Tensor,
    **sizes: int,
) -> None:
    _add_gradients(
        (grad_input, grad_offset, None, None, None), grad, input, offset, weight, None, None, *_window(sizes, _PLAIN)
    )


def deform_conv_backward_parameters(
    input: Tensor, offset: Tensor, grad: Tensor, grad_weight: Tensor, *_: Tensor, scale: float, **sizes: int
) -> None:
    """The weight's gradient needs only its shape."""
    scaled = grad if scale == 1 else grad * scale
    _add_gradients(
        (None, None, grad_weight, None, None), scaled, input, offset, grad_weight, None, None, *_window(sizes, _PLAIN)
    )


def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    **sizes: int,
) -> None:
    stride, padding, dilation = _window(sizes, _MODULATED)
    output.copy_(
        driveops.deform_conv2d(
            input, offset, weight, bias if sizes["with_bias"] else None, stride, padding, dilation, mask
        )
    )


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    *rest: Tensor,
    **sizes: int,
) -> None:
    grad_input, grad_weight, grad_bias, grad_offset, grad_mask, grad = rest
    used_bias, used_grad = (bias, grad_bias) if sizes["with_bias"] else (None, None)
    totals = (grad_input, grad_offset, grad_weight, used_grad, grad_mask)
    _add_gradients(totals, grad, input, offset, weight, used_bias, mask, *_window(sizes, _MODULATED))


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    return driveops.deformable_attention(value, shapes, starts, locations, weights)


def ms_deform_attn_backward(*tensors: Tensor, im2col_step: int) -> None:
    """Takes the forward pass's five tensors, the incoming gradient, and three gradients to add to."""
    for total, gradient in zip(
        tensors[6:], gradients("deformable_attention", tensors[5], *tensors[:5], needed=[True] * 3), strict=True
    ):
        total += gradient


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(sigmoid_focal_loss(input, target, gamma, alpha, weight if len(weight) else None, "none"))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    with torch.enable_grad():
        input = input.detach().requires_grad_()
        total = sigmoid_focal_loss(input, target, gamma, alpha, weight if len(weight) else None, "sum")
    grad_input.copy_(torch.autograd.grad(total, input)[0])


def roi_align_forward(
    input: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor, **options: Any
) -> None:
    output.copy_(_roi_align(input, rois, **options))


def roi_align_backward(
    grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    """The average is linear, so any input has the same gradient."""
    with torch.enable_grad():
        input = grad_input.detach().requires_grad_()
        output = _roi_align(input, rois.detach(), **options)
    grad_input += torch.autograd.grad(output, input, grad)[0]


def _roi_align(
    input: Tensor, rois: Tensor, aligned_height: int, aligned_width: int, pool_mode: int, **options: Any
) -> Tensor:
    if pool_mode == 0:
        raise NotImplementedError("driveops does not supply mmcv._ext.roi_align_forward with pool_mode='max'")
    import torchvision.ops

    rois = rois.to(input.dtype)
    _check_rois(rois, len(input), (aligned_height, aligned_width), options["spatial_scale"], options["sampling_ratio"])
    return torchvision.ops.roi_align(input, rois, (aligned_height, aligned_width), **options)


def _check_rois(rois: Tensor, images: int, bins: tuple[int, int], scale: float, sampling_ratio: int) -> None:
    """torchvision reads whichever image a RoI names, makes integers of its corners, and tabulates all its samples."""
    checks.shape("rois", rois, (len(rois), 5), "(K, 5)")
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


def _window(sizes: dict[str, int], names: tuple[str, ...]) -> tuple[Any, ...]:
    stride, padding, dilation = ((sizes[names[at]], sizes[names[at + 1]]) for at in (0, 2, 4))
    return window_arguments(stride, padding, dilation)


def _add_gradients(totals: tuple[Tensor | None, ...], grad: Tensor, *arguments: Any) -> None:
    found = gradients("deform_conv2d", grad, *arguments, needed=[total is not None for total in totals])
    for total, gradient in zip([total for total in totals if total is not None], found, strict=True):
        total += gradient
