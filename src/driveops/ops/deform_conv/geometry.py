"""The sizes of one deformable convolution, worked out from its arguments and checked against each other."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, remember
from driveops.core.symbols import holds


class Geometry(NamedTuple):
    batch: int
    channels: int
    height: int
    width: int
    out_height: int
    out_width: int
    kernel_height: int
    kernel_width: int
    stride_y: int
    stride_x: int
    pad_top: int
    pad_left: int
    dilation_y: int
    dilation_x: int
    taps: int  # K = kernel_height · kernel_width
    pixels: int  # Of one output image.
    offset_groups: int
    out_channels: int
    groups: int

    @property
    def segment(self) -> int:
        """Consecutive channels that lie in one group and in one offset group."""
        return math.gcd(self.channels // self.groups, self.channels // self.offset_groups)

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.channels == self.out_channels


@remember.by_shapes
def of_convolution(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> Geometry:
    _check_input(input)
    checks.rank("weight", weight, 4, "(Cout, C/groups, kh, kw)")
    checks.dtype("weight", weight, (input.dtype,))
    checks.same_device("input", input, weight=weight, bias=bias)
    channels = input.shape[1]
    out_channels, group_channels, kernel_height, kernel_width = weight.shape
    if kernel_height == 0 or kernel_width == 0:
        raise ValueError(f"weight must have a kernel of at least 1×1, got shape {tuple(weight.shape)}")
    groups = channels // group_channels if group_channels != 0 else 1
    if groups == 0 or groups * group_channels != channels or out_channels % groups != 0:
        raise ValueError(
            f"weight must have shape (Cout, C/groups, kh, kw), with groups dividing Cout and the C = {channels} "
            f"channels of input; got {tuple(weight.shape)}"
        )
    if bias is not None:
        checks.shape("bias", bias, (out_channels,), "(Cout,)")
        checks.dtype("bias", bias, (input.dtype,))
    return _measure(input, offset, mask, (kernel_height, kernel_width), stride, padding, dilation, out_channels, groups)


@remember.by_shapes
def of_unfold(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    kernel_size: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> Geometry:
    _check_input(input)
    kernel = checks.integers("kernel_size", kernel_size, 2, minimum=1)
    return _measure(input, offset, mask, kernel, stride, padding, dilation, out_channels=input.shape[1], groups=1)


def _check_input(input: Tensor) -> None:
    checks.rank("input", input, 4, "(N, C, H, W)")
    checks.dtype("input", input, checks.FLOATS)


def _measure(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    kernel: tuple[int, ...],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    out_channels: int,
    groups: int,
) -> Geometry:
    kernel_height, kernel_width = kernel
    stride_y, stride_x = checks.integers("stride", stride, 2, minimum=1)
    top, bottom, left, right = checks.integers("padding", padding, 4, minimum=0)
    dilation_y, dilation_x = checks.integers("dilation", dilation, 2, minimum=1)
    batch, channels, height, width = input.shape
    out_height = (height + top + bottom - dilation_y * (kernel_height - 1) - 1) // stride_y + 1
    out_width = (width + left + right - dilation_x * (kernel_width - 1) - 1) // stride_x + 1
    if not (holds(out_height > 0) and holds(out_width > 0)):
        raise ValueError(
            f"input with padding {tuple(padding)} must be as large as the {kernel_height}×{kernel_width} kernel "
            f"with dilation {tuple(dilation)}, got {height}×{width}"
        )

    taps = kernel_height * kernel_width
    checks.same_device("input", input, offset=offset, mask=mask)
    checks.rank("offset", offset, 4, "(N, 2·Gd·K, Ho, Wo)")
    checks.dtype("offset", offset, (input.dtype, torch.float32))
    offset_groups = offset.shape[1] // (2 * taps)
    if offset_groups == 0 or offset.shape[1] != 2 * taps * offset_groups or channels % offset_groups != 0:
        raise ValueError(
            f"offset must have 2·Gd·K channels, with K = {taps} taps and Gd dividing the {channels} channels of "
            f"input; got {offset.shape[1]}"
        )
    checks.shape("offset", offset, (batch, offset.shape[1], out_height, out_width), "(N, 2·Gd·K, Ho, Wo)")
    if mask is not None:
        checks.shape("mask", mask, (batch, offset_groups * taps, out_height, out_width), "(N, Gd·K, Ho, Wo)")
        checks.dtype("mask", mask, (input.dtype, torch.float32))
    return Geometry(
        batch,
        channels,
        height,
        width,
        out_height,
        out_width,
        kernel_height,
        kernel_width,
        stride_y,
        stride_x,
        pad_top=top,
        pad_left=left,
        dilation_y=dilation_y,
        dilation_x=dilation_x,
        taps=taps,
        pixels=out_height * out_width,
        offset_groups=offset_groups,
        out_channels=out_channels,
        groups=groups,
    )
