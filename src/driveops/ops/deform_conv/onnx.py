from typing import Any

import torch
from torch import Tensor

from driveops.ops.deform_conv import geometry
from driveops.ops.deform_conv.reference import deform_unfold as deform_unfold


def deform_conv2d(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None, *window: Any
) -> Tensor:
    g = geometry.of_convolution(input, offset, weight, bias, mask, *window)
    stride, (top, bottom, left, right), dilation = window
    attributes = {
        "strides": list(stride),
        "pads": [top, left, bottom, right],
        "dilations": list(dilation),
        "group": int(g.groups),
        "offset_group": int(g.offset_groups),
    }
    inputs = (input, weight, offset.to(input.dtype), bias, None if mask is None else mask.to(input.dtype))
    shape = (g.batch, g.out_channels, g.out_height, g.out_width)
    return torch.onnx.ops.symbolic("DeformConv", inputs, attributes, dtype=input.dtype, shape=shape)  # type: ignore[arg-type]
