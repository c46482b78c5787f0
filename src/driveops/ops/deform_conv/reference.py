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
    sizes = geometry.of_convolution(input, offset, weight, bias, mask, *window)
    samples = _sample_taps(sizes, input, offset, mask).unflatten(-1, (sizes.groups, weight.shape[1]))
    filters = weight.to(samples.dtype).unflatten(0, (sizes.groups, sizes.out_channels // sizes.groups))
    # Image n, tap (i, j), output pixel (y, x), group g, and its input channel c and output channel o.
    output = torch.einsum("nijyxgc,gocij->ngoyx", samples, filters).flatten(1, 2)
    return output if bias is None else output + bias.to(output.dtype)[:, None, None]


def deform_conv2d_fused(*arguments: Any) -> Tensor:
    *convolution, residual, relu = arguments
    return epilogue(deform_conv2d(*convolution), residual, relu)


def epilogue(output: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    if residual is not None:
        output = output + residual
    return output.relu() if relu else output


def deform_unfold(input: Tensor, offset: Tensor, mask: Tensor | None, *window: Any) -> Tensor:
    samples = _sample_taps(geometry.of_unfold(input, offset, mask, *window), input, offset, mask)
    unfolded = samples.permute(0, 5, 3, 1, 4, 2)  # (N, C, Ho, kh, Wo, kw)
    return unfolded.flatten(4, 5).flatten(2, 3)


def _sample_taps(sizes: Geometry, input: Tensor, offset: Tensor, mask: Tensor | None) -> Tensor:
    """(N, kh, kw, Ho, Wo, C) samples in the compute dtype."""
    dtype = compute_dtype(input.dtype)

    def steps(count: int, step: int) -> Tensor:
        return torch.arange(count, device=input.device) * step

    taps = (sizes.offset_groups, sizes.kernel_height, sizes.kernel_width)
    deltas = offset.to(dtype).unflatten(1, (*taps, 2))  # (N, Gd, kh, kw, 2, Ho, Wo)
    tap_rows = steps(sizes.kernel_height, sizes.dilation_y) - sizes.pad_top
    tap_columns = steps(sizes.kernel_width, sizes.dilation_x) - sizes.pad_left
    rows = tap_rows[:, None] + steps(sizes.out_height, sizes.stride_y)  # (kh, Ho), undeformed
    columns = tap_columns[:, None] + steps(sizes.out_width, sizes.stride_x)  # (kw, Wo)
    y = rows.to(dtype)[:, None, :, None] + deltas[:, :, :, :, 0]
    x = columns.to(dtype)[None, :, None, :] + deltas[:, :, :, :, 1]

    # Each offset group of each image is a map of its own.
    by_group = input.to(dtype).unflatten(1, (sizes.offset_groups, sizes.channels // sizes.offset_groups))
    maps = by_group.permute(0, 1, 3, 4, 2)  # (N, Gd, H, W, C/Gd)
    table = bilinear.with_zero_row(maps.flatten(0, 3))
    starts = steps(sizes.batch * sizes.offset_groups, sizes.height * sizes.width)
    starts = starts.view(sizes.batch, sizes.offset_groups, 1, 1, 1, 1)
    live = bilinear.is_live(y, x, sizes.height, sizes.width)
    samples = bilinear.sample(table, starts, sizes.height, sizes.width, y, x, live)
    if mask is not None:
        samples = samples * torch.where(live, mask.to(dtype).reshape(y.shape), 0).unsqueeze(-1)
    return samples.permute(0, 2, 3, 4, 5, 1, 6).flatten(5, 6)
