from typing import Any

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared import bilinear
from driveops.ops.deform_conv import geometry
from driveops.ops.deform_conv.geometry import Geometry


def deform_conv2d(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor | None, *window: Any
) -> Tensor:
    g = geometry.of_convolution(input, offset, weight, bias, mask, *window)
    samples = _sample_taps(g, input, offset, mask).unflatten(-1, (g.groups, weight.shape[1]))
    filters = weight.to(samples.dtype).unflatten(0, (g.groups, g.out_channels // g.groups))
    output = torch.einsum("nijyxgc,gocij->ngoyx", samples, filters).flatten(1, 2)
    return output if bias is None else output + bias.to(output.dtype)[:, None, None]


def deform_unfold(input: Tensor, offset: Tensor, mask: Tensor | None, *window: Any) -> Tensor:
    samples = _sample_taps(geometry.of_unfold(input, offset, mask, *window), input, offset, mask)
    return samples.permute(0, 5, 3, 1, 4, 2).flatten(4, 5).flatten(2, 3)


def _sample_taps(g: Geometry, input: Tensor, offset: Tensor, mask: Tensor | None) -> Tensor:
    """(N, kh, kw, Ho, Wo, C) samples in the compute dtype."""
    dtype, device = compute_dtype(input.dtype), input.device

    def steps(count: int, step: int) -> Tensor:
        return torch.arange(count, device=device) * step

    tap_shape = (g.batch, g.offset_groups, g.kernel_height, g.kernel_width, g.out_height, g.out_width)
    deltas = offset.to(dtype).unflatten(1, (g.offset_groups, g.kernel_height, g.kernel_width, 2))
    rows = steps(g.kernel_height, g.dilation_y)[:, None] + steps(g.out_height, g.stride_y) - g.pad_top
    columns = steps(g.kernel_width, g.dilation_x)[:, None] + steps(g.out_width, g.stride_x) - g.pad_left
    y = rows.to(dtype)[:, None, :, None] + deltas[:, :, :, :, 0]
    x = columns.to(dtype)[None, :, None, :] + deltas[:, :, :, :, 1]

    # Each offset group of each image is a map of its own.
    maps = input.to(dtype).unflatten(1, (g.offset_groups, g.channels // g.offset_groups)).permute(0, 1, 3, 4, 2)
    starts = steps(g.batch * g.offset_groups, g.height * g.width).view(g.batch, g.offset_groups, 1, 1, 1, 1)
    live = bilinear.is_live(y, x, g.height, g.width)
    samples = bilinear.sample(bilinear.with_zero_row(maps.flatten(0, 3)), starts, g.height, g.width, y, x, live)
    if mask is not None:
        samples = samples * torch.where(live, mask.to(dtype).reshape(tap_shape), 0).unsqueeze(-1)
    return samples.permute(0, 2, 3, 4, 5, 1, 6).flatten(5, 6)
