from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.checks import IntOrInts
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.results import result
from driveops.core.tensors import autocast, empty_image
from driveops.ops.deform_conv import geometry, plan, reference


@result
class Deformation(NamedTuple):
    """From `split_offset_mask`."""

    offset: Tensor
    mask: Tensor


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """Deformable convolution, with torchvision's signature. A mask makes it DCNv2.

    Under autocast `input`, `weight` and `bias` take the autocast dtype, and `offset` and `mask` f32.

    Args:
        input: (N, C, H, W).
        offset: (N, 2·Gd·K, Ho, Wo) in pixels: Δy, then Δx, for each of the K = kh·kw taps of each of Gd offset groups.
            Of the dtype of `input`, or f32.
        weight: (Cout, C/groups, kh, kw).
        bias: (Cout,).
        padding: One integer, (vertical, horizontal), or (top, bottom, left, right).
        mask: (N, Gd·K, Ho, Wo), a factor for each tap. Of the dtype of `input`, or f32.

    Returns:
        (N, Cout, Ho, Wo), in the memory format of `input`.
    """
    checks.tensors(input=input, offset=offset, weight=weight)
    checks.optional_tensors(bias=bias, mask=mask)
    return _CONVOLUTION.call(input, offset, weight, bias, mask, *window_arguments(stride, padding, dilation))


def deform_unfold(
    input: Tensor,
    offset: Tensor,
    kernel_size: IntOrInts,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """The sampled, mask-weighted taps of `deform_conv2d`, whose arguments these are.

    Under autocast `input` keeps its dtype, and `offset` and `mask` take f32.

    Returns:
        (N, C, Ho·kh, Wo·kw). Its plain convolution with stride (kh, kw) is the deformable convolution.
    """
    checks.tensors(input=input, offset=offset)
    checks.optional_tensors(mask=mask)
    kernel = checks.integers("kernel_size", kernel_size, 2, minimum=1)
    return _UNFOLD.call(input, offset, mask, kernel, *window_arguments(stride, padding, dilation))


def split_offset_mask(packed: Tensor) -> Deformation:
    """The `offset` and `mask` of `deform_conv2d`, from Ascend's single tensor.

    Args:
        packed: (N, 3·Gd·K, Ho, Wo): all Δx, then all Δy, then all masks.
    """
    checks.tensors(packed=packed)
    if packed.dim() != 4 or packed.shape[1] % 3 != 0:
        raise ValueError(f"packed must have shape (N, 3·Gd·K, Ho, Wo), got {tuple(packed.shape)}")
    delta_x, delta_y, mask = packed.unflatten(1, (3, packed.shape[1] // 3)).unbind(1)
    return Deformation(torch.stack((delta_y, delta_x), dim=2).flatten(1, 2), mask)


def window_arguments(stride: IntOrInts, padding: IntOrInts, dilation: IntOrInts) -> tuple[tuple[int, ...], ...]:
    """Stride (y, x), padding (top, bottom, left, right) and dilation (y, x), from any of their spellings."""
    padding = checks.as_python("padding", padding)
    if isinstance(padding, (tuple, list)):
        if len(padding) == 2:
            padding = (padding[0], padding[0], padding[1], padding[1])
        elif len(padding) not in (1, 4):
            raise ValueError(f"padding must be one integer, 2 or 4, got {tuple(padding)}")
    return (
        checks.integers("stride", stride, 2, minimum=1),
        checks.integers("padding", padding, 4, minimum=0),
        checks.integers("dilation", dilation, 2, minimum=1),
    )


def infer_convolution(input: Tensor, *rest: Any) -> Tensor:
    sizes = geometry.of_convolution(input, *rest)
    return empty_image(input, (sizes.batch, sizes.out_channels, sizes.out_height, sizes.out_width))


def _infer_unfold(input: Tensor, *rest: Any) -> Tensor:
    sizes = geometry.of_unfold(input, *rest)
    height = sizes.out_height * sizes.kernel_height
    width = sizes.out_width * sizes.kernel_width
    return empty_image(input, (sizes.batch, sizes.channels, height, width))


def autocast_convolution(
    dtype: torch.dtype,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    *rest: Any,
) -> tuple[Any, ...]:
    offset32 = autocast(offset, torch.float32)
    mask32 = autocast(mask, torch.float32)
    return autocast(input, dtype), offset32, autocast(weight, dtype), autocast(bias, dtype), mask32, *rest


def _autocast_unfold(_: torch.dtype, input: Tensor, offset: Tensor, mask: Tensor | None, *rest: Any) -> tuple[Any, ...]:
    return input, autocast(offset, torch.float32), autocast(mask, torch.float32), *rest


_WINDOW = "int[] stride, int[] padding, int[] dilation"
CONVOLUTION_PARAMETERS = f"Tensor input, Tensor offset, Tensor weight, Tensor? bias, Tensor? mask, {_WINDOW}"

_CONVOLUTION = Operator(
    f"deform_conv2d({CONVOLUTION_PARAMETERS}) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
    infer=infer_convolution,
    reference=reference.deform_conv2d,
    plan=plan.deform_conv2d,
    autocast=autocast_convolution,
)
define_backward(_CONVOLUTION, "input", "offset", "weight", "bias", "mask")

_UNFOLD = Operator(
    f"deform_unfold(Tensor input, Tensor offset, Tensor? mask, int[] kernel_size, {_WINDOW}) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="reference"),
    infer=_infer_unfold,
    reference=reference.deform_unfold,
    plan=plan.deform_unfold,
    autocast=_autocast_unfold,
)
define_backward(_UNFOLD, "input", "offset", "mask")

publish(deform_conv2d, main=_CONVOLUTION)
publish(deform_unfold, main=_UNFOLD)
