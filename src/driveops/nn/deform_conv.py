import math
from typing import Any

import torch
from torch import Tensor, nn

from driveops.core import checks
from driveops.core.checks import IntOrInts
from driveops.ops.deform_conv.op import deform_conv2d, window_arguments

torch.fx.wrap("deform_conv2d")  # One node of a symbolic trace.


class _DeformConv(nn.Module):
    """The parameters and settings that both forms have."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = checks.integer("in_channels", in_channels, minimum=1)
        self.out_channels = checks.integer("out_channels", out_channels, minimum=1)
        self.groups = checks.integer("groups", groups, minimum=1)
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups must divide in_channels {in_channels} and out_channels {out_channels}, got {groups}"
            )
        self.kernel_size = checks.integers("kernel_size", kernel_size, 2, minimum=1)
        self.stride, sides, self.dilation = window_arguments(stride, padding, dilation)
        self.padding = sides[::2] if sides[::2] == sides[1::2] else sides
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(self.out_channels, device=device, dtype=dtype)) if bias else None
        _DeformConv.reset_parameters(self)

    def reset_parameters(self) -> None:
        """As `torch.nn.Conv2d` does."""
        bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, stride={self.stride}, "
            f"padding={self.padding}, dilation={self.dilation}, groups={self.groups}, bias={self.bias is not None}"
        )

    def _convolve(self, input: Tensor, offset: Tensor, mask: Tensor | None) -> Tensor:
        return deform_conv2d(input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask)


class DeformConv2d(_DeformConv):
    """`driveops.deform_conv2d` with its weight and bias. It has torchvision's arguments and state dict."""

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return self._convolve(input, offset, mask)


class DeformConv2dPack(_DeformConv):
    """A deformable convolution that predicts its own offsets, and so can stand in for `torch.nn.Conv2d`.

    It loads the state dict of mmcv's DCNv2 layer, and with ``modulated=False, bias=False`` that of its DCN layer.

    Args:
        offset_groups: How many groups of input channels have offsets of their own.
        modulated: Whether a mask is predicted too.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: IntOrInts,
        stride: IntOrInts = 1,
        padding: IntOrInts = 0,
        dilation: IntOrInts = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        offset_groups: int = 1,
        modulated: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, device=device, dtype=dtype
        )
        self.offset_groups = checks.integer("offset_groups", offset_groups, minimum=1)
        self.modulated = modulated
        if self.in_channels % self.offset_groups:
            raise ValueError(f"offset_groups must divide in_channels {in_channels}, got {offset_groups}")
        predicted = (3 if modulated else 2) * self.offset_groups * math.prod(self.kernel_size)
        window: dict[str, Any] = {"kernel_size": self.kernel_size, "stride": self.stride, "dilation": self.dilation}
        window["padding"] = self.padding if len(self.padding) == 2 else 0
        self.conv_offset = nn.Conv2d(self.in_channels, predicted, **window, device=device, dtype=dtype)
        self._reset_offsets()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_offsets()

    def forward(self, input: Tensor) -> Tensor:
        if len(self.padding) == 2:
            predicted = self.conv_offset(input)
        else:
            predicted = self.conv_offset(nn.functional.pad(input, self.padding[2:] + self.padding[:2]))
        if not self.modulated:
            return self._convolve(input, predicted, None)
        offsets = 2 * self.conv_offset.out_channels // 3
        return self._convolve(input, predicted[:, :offsets], predicted[:, offsets:].sigmoid())

    def _reset_offsets(self) -> None:
        """Training starts from an undeformed kernel."""
        for parameter in self.conv_offset.parameters():
            nn.init.zeros_(parameter)
