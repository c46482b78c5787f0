from typing import Any

import torch
from torch import Tensor

from driveops.core.exporting import export_option
from driveops.ops.deform_conv import geometry, reference

_FIRST_OPSET = 19  # That has DeformConv.


def deform_conv2d(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None, *window: Any
) -> Tensor:
    # The exporter checks no node against the opset. Its default has DeformConv.
    if (export_option("opset_version") or _FIRST_OPSET) < _FIRST_OPSET:
        return reference.deform_conv2d(input, offset, weight, bias, mask, *window)
    sizes = geometry.of_convolution(input, offset, weight, bias, mask, *window)
    stride, (top, bottom, left, right), dilation = window
    attributes = {
        "strides": list(stride),
        "pads": [top, left, bottom, right],
        "dilations": list(dilation),
        "group": int(sizes.groups),
        "offset_group": int(sizes.offset_groups),
    }
    inputs = (input, weight, offset.to(input.dtype), bias, None if mask is None else mask.to(input.dtype))
    shape = (sizes.batch, sizes.out_channels, sizes.out_height, sizes.out_width)
    return torch.onnx.ops.symbolic("DeformConv", inputs, attributes, dtype=input.dtype, shape=shape)  # type: ignore[arg-type]


def deform_conv2d_fused(*arguments: Any) -> Tensor:
    *convolution, residual, relu = arguments
    return reference.epilogue(deform_conv2d(*convolution), residual, relu)
