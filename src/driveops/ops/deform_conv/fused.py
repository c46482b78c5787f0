"""Deformable convolution for inference: with what follows it in a residual block, and with weights laid out ahead."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.checks import IntOrInts
from driveops.core.operator import Operator
from driveops.core.tensors import autocast
from driveops.ops._shared.packed_weights import packed
from driveops.ops.deform_conv import op, reference


def deform_conv2d_fused(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrInts = 1,
    padding: IntOrInts = 0,
    dilation: IntOrInts = 1,
    mask: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """`deform_conv2d`, plus `residual`, then a ReLU that keeps NaN. Its gradients come from the reference.

    Args:
        residual: Of the output's shape and dtype, with any strides. Under autocast it takes the autocast dtype.
    """
    checks.tensors(input=input, offset=offset, weight=weight)
    checks.optional_tensors(bias=bias, mask=mask, residual=residual)
    window = op.window_arguments(stride, padding, dilation)
    return _FUSED.call(input, offset, weight, bias, mask, *window, residual, bool(relu))


def packed_weight(weight: Tensor) -> Tensor:
    """A detached copy of (Cout, C/groups, kh, kw) weights, with strides that the CPU kernel reads in place.

    Its memory is (kh, kw, C/groups, Cout), with each row padded. It is an ordinary tensor, and may be edited or loaded
    into. Half types are still widened by each call. On other devices it is channels-last, which the GPU kernels read in
    place.
    """
    checks.tensors(weight=weight)
    checks.rank("weight", weight, 4, "(Cout, C/groups, kh, kw)")
    if not weight.is_cpu:
        return weight.detach().clone(memory_format=torch.channels_last)
    return packed(weight, row_axes=(2, 3, 1), column_axes=(0,))


def _infer(*arguments: Any) -> Tensor:
    *convolution, residual, _ = arguments
    output = op.infer_convolution(*convolution)
    if residual is not None:
        checks.shape("residual", residual, output.shape, "(N, Cout, Ho, Wo)")
        checks.dtype("residual", residual, (output.dtype,))
        checks.same_device("input", convolution[0], residual=residual)
    return output


def _autocast(dtype: torch.dtype, *arguments: Any) -> tuple[Any, ...]:
    *convolution, residual, relu = arguments
    return *op.autocast_convolution(dtype, *convolution), autocast(residual, dtype), relu


_FUSED = Operator(
    f"deform_conv2d_fused({op.CONVOLUTION_PARAMETERS}, Tensor? residual, bool relu) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
    infer=_infer,
    reference=reference.deform_conv2d_fused,
    autocast=_autocast,
)
