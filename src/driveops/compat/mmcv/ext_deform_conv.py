"""Deformable convolution. Scratch tensors are not needed."""

import math
from typing import Any

import torch
from torch import Tensor

import driveops
from driveops.compat.shared.names import gradients
from driveops.compat.shared.outputs import add_to, fill
from driveops.core import checks
from driveops.ops.deform_conv.op import window_arguments

_PLAIN = ("dH", "dW", "padH", "padW", "dilationH", "dilationW")
_MODULATED = ("stride_h", "stride_w", "pad_h", "pad_w", "dilation_h", "dilation_w")


def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **sizes: int
) -> None:
    fill(output=(output, driveops.deform_conv2d(input, offset, weight, None, *_window(sizes, _PLAIN))))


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
    arguments = (input, offset, weight, None, None, *_window(sizes, _PLAIN))
    found = gradients("deform_conv2d", grad, *arguments, needed=[True, True, False, False, False])
    add_to(grad_input=(grad_input, found[0]), grad_offset=(grad_offset, found[1]))


def deform_conv_backward_parameters(
    input: Tensor, offset: Tensor, grad: Tensor, grad_weight: Tensor, *_: Tensor, scale: float, **sizes: int
) -> None:
    """The weight's gradient needs only its shape."""
    scaled = grad if scale == 1 else grad * scale
    arguments = (input, offset, grad_weight, None, None, *_window(sizes, _PLAIN))
    (gradient,) = gradients("deform_conv2d", scaled, *arguments, needed=[False, False, True, False, False])
    add_to(grad_weight=(grad_weight, gradient))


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
    offset, mask = _as_read(offset, mask, weight, output, sizes["deformable_group"])
    used_bias = bias if sizes["with_bias"] else None
    stride, padding, dilation = _window(sizes, _MODULATED)
    fill(output=(output, driveops.deform_conv2d(input, offset, weight, used_bias, stride, padding, dilation, mask)))


def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad: Tensor,
    **sizes: int,
) -> None:
    with_bias = bool(sizes["with_bias"])
    read_offset, read_mask = _as_read(offset, mask, weight, grad, sizes["deformable_group"])
    arguments = (input, read_offset, weight, bias if with_bias else None, read_mask, *_window(sizes, _MODULATED))
    found = gradients("deform_conv2d", grad, *arguments, needed=[True, True, True, with_bias, True])
    add_to(
        grad_input=(grad_input, found[0]),
        grad_offset=(grad_offset, _with_trailing_zeros(found[1], offset.shape)),
        grad_weight=(grad_weight, found[2]),
        grad_mask=(grad_mask, _with_trailing_zeros(found[-1], mask.shape)),
        **({"grad_bias": (grad_bias, found[3])} if with_bias else {}),
    )


def _as_read(offset: Tensor, mask: Tensor, weight: Tensor, output: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """mmcv never looks at the shapes of the offset and the mask. DyHead gives it those of a larger map."""
    checks.rank("weight", weight, 4, "(Cout, C / groups, kh, kw)")
    checks.rank("the output", output, 4, "(N, Cout, Ho, Wo)")
    images, _, height, width = output.shape
    taps = checks.integer("deformable_group", groups, minimum=1) * weight.shape[2] * weight.shape[3]
    return (
        _leading_numbers("offset", offset, (images, 2 * taps, height, width)),
        _leading_numbers("mask", mask, (images, taps, height, width)),
    )


def _leading_numbers(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The first numbers of each image, in `shape`. That is no crop: they run on across rows and channels."""
    if tensor.shape == shape:
        return tensor
    count = math.prod(shape[1:])
    if tensor.dim() < 2 or len(tensor) < shape[0] or math.prod(tensor.shape[1:]) < count:
        raise ValueError(f"{name} must have shape {shape}, or more numbers for each image; got {tuple(tensor.shape)}")
    return tensor.flatten(1)[: shape[0], :count].reshape(shape)


def _with_trailing_zeros(gradient: Tensor, shape: torch.Size) -> Tensor:
    """The gradient of a tensor of `shape`, from that of its leading numbers."""
    if gradient.shape == shape:
        return gradient
    rows = gradient.flatten(1)
    unread = (0, math.prod(shape[1:]) - rows.shape[1], 0, shape[0] - len(rows))
    return torch.nn.functional.pad(rows, unread).reshape(shape)


def _window(sizes: dict[str, int], names: tuple[str, ...]) -> tuple[Any, ...]:
    stride, padding, dilation = ((sizes[names[at]], sizes[names[at + 1]]) for at in (0, 2, 4))
    return window_arguments(stride, padding, dilation)
