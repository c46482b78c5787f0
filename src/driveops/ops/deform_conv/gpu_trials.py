"""No result hangs on a rounding: a sample's position is one f32 addition, which every backend rounds alike."""

import functools
from collections.abc import Hashable
from typing import Any

from torch import Tensor

from driveops.core.operator import OPERATORS
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform
from driveops.core.tensors import dense_image, is_channels_last
from driveops.core.trial import Source, Trial, for_backward
from driveops.ops.deform_conv import gpu_plan

_MOST_SAMPLES = 40_000_000  # The reference holds several f32 copies of them, and twice as many for a gradient.
_MOST_ROWS = 13
_OUT_WIDTH = 7


def _sampling_configuration(input: Tensor, offset: Tensor, stride: Any, padding: Any, dilation: Any) -> Hashable:
    """The padding at the bottom and on the right only decides the output's size."""
    return input.shape[1], is_channels_last(input), offset.shape[1], *stride, padding[0], padding[2], *dilation


def _convolution_configuration(input: Tensor, offset: Tensor, weight: Tensor, *rest: Any) -> Hashable:
    return tuple(weight.shape), _sampling_configuration(input, offset, *rest[2:])


def _fused_configuration(*arguments: Any) -> Hashable:
    *convolution, _, relu = arguments
    return _convolution_configuration(*convolution), relu


def _unfold_configuration(input: Tensor, offset: Tensor, _: Any, kernel_size: Any, *window: Any) -> Hashable:
    return *kernel_size, _sampling_configuration(input, offset, *window)


def _convolution(
    source: Source, input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any, forward: bool
) -> tuple[Any, ...]:
    mask, *window = rest
    pixels = source.programs * gpu_plan.PIXELS
    if not forward:  # Then each tap has programs of its own.
        pixels //= min(4, weight.shape[2] * weight.shape[3])
    input, offset, mask, *window = _sampling(source, pixels, input, offset, mask, weight.shape[2:], *window)
    weight = source.normal(*weight.shape, dtype=weight.dtype) / 8
    bias = None if bias is None else source.normal(len(bias), dtype=bias.dtype)
    return input, offset, weight, bias, mask, *window


def _fused(source: Source, *arguments: Any) -> tuple[Any, ...]:
    *convolution, residual, relu = arguments
    made = _convolution(source, *convolution, forward=True)
    if residual is not None:
        residual = OPERATORS["deform_conv2d"].infer(*made)
        residual.copy_(source.normal(*residual.shape, dtype=residual.dtype))
    return *made, residual, relu


def _fused_candidates(platform: Platform, *arguments: Any) -> list[gpu_plan.Choice]:
    *convolution, _, _ = arguments
    return gpu_plan.forward_candidates(platform, *convolution)


def _unfolding(source: Source, input: Tensor, offset: Tensor, mask: Tensor | None, kernel: Any, *window: Any) -> Any:
    pixels = source.programs * gpu_plan.PIXELS // (kernel[0] * kernel[1])
    input, offset, mask, *rest = _sampling(source, pixels, input, offset, mask, kernel, *window)
    return input, offset, mask, kernel, *rest


def _sampling(
    source: Source,
    pixels: int,
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    kernel: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
) -> tuple[Any, ...]:
    """Input, offset, mask, stride, padding and dilation for about so many output pixels.

    The images are small and odd, so that blocks straddle them and many samples cross their edges.
    """
    channels = input.shape[1]
    pixels = min(pixels, _MOST_SAMPLES // max(1, channels * kernel[0] * kernel[1]))
    out_size = (min(_MOST_ROWS, max(3, pixels // (2 * _OUT_WIDTH))), _OUT_WIDTH)
    batch = max(1, ceil_div(pixels, out_size[0] * out_size[1]))
    stride = [_stand_in(each) for each in stride]
    dilation = [_stand_in(each) for each in dilation]
    size = []
    margins = []
    for axis in range(2):
        before = _stand_in(padding[2 * axis]) % 16
        reach = (out_size[axis] - 1) * stride[axis] + (kernel[axis] - 1) * dilation[axis] + 1
        size.append(min(reach - before, 2 * out_size[axis]))
        margins += [before, reach - before - size[axis]]
    image = dense_image(source.normal(batch, channels, *size, dtype=input.dtype), is_channels_last(input))
    offset = source.uniform(-2.5, 2.5, batch, offset.shape[1], *out_size, dtype=offset.dtype)
    mask = None if mask is None else source.uniform(-1, 1, batch, mask.shape[1], *out_size, dtype=mask.dtype)
    return image, offset, mask, stride, margins, dilation


def _stand_in(number: int) -> int:
    """A small number for which Triton builds the same code."""
    return 16 if number % 16 == 0 else min(number, 2)


def _output_pixels(input: Tensor, offset: Tensor, *_: Any) -> int:
    return offset.numel() // offset.shape[1]


deform_conv2d = Trial(
    _convolution_configuration,
    functools.partial(_convolution, forward=True),
    gpu_plan.forward_candidates,
    _output_pixels,
)
deform_conv2d_fused = Trial(_fused_configuration, _fused, _fused_candidates, _output_pixels)
deform_conv2d_backward = for_backward(
    deform_conv2d._replace(make=functools.partial(_convolution, forward=False)),
    OPERATORS["deform_conv2d"].infer,
    gpu_plan.backward_candidates,
)
deform_unfold = Trial(_unfold_configuration, _unfolding)
deform_unfold_backward = for_backward(deform_unfold, OPERATORS["deform_unfold"].infer)
