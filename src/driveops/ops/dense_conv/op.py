import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.operator import Operator
from driveops.core.symbols import holds
from driveops.core.tensors import product_dtype
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops._shared.packed_weights import packed
from driveops.ops.dense_conv import reference
from driveops.ops.dense_conv.geometry import matrix_axes, measure

_FEWEST_OUTPUTS = 32


def suits(weight: Tensor, transposed: bool) -> bool:
    """Whether the kernel is quicker than torch's for such a layer. With few outputs it would leave lanes empty."""
    outputs = weight.shape[1 if transposed else 0]
    return weight.is_cpu and weight.dtype is torch.float32 and outputs >= _FEWEST_OUTPUTS


def serves(input: Tensor, weight: Tensor, transposed: bool) -> bool:
    """It has no kernel for gradients, nor for autocast's types."""
    needs_gradient = torch.is_grad_enabled() and (input.requires_grad or weight.requires_grad)
    return suits(weight, transposed) and input.is_cpu and product_dtype(input) is torch.float32 and not needs_gradient


def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    epilogue: Epilogue,
) -> Tensor:
    """`DENSE_CONV`, for any epilogue."""
    window = (stride, padding, dilation, transposed)
    if epilogue.residual is None or epilogue.fits(measure(input, weight, *window).output_shape, input.dtype):
        return DENSE_CONV.call(input, weight, bias, epilogue.residual, *window, epilogue.relu)
    return epilogue.apply(DENSE_CONV.call(input, weight, bias, None, *window, False))


def laid_out(weight: Tensor, transposed: bool) -> Tensor:
    """A copy that the kernel reads in place."""
    return packed(weight, *matrix_axes(transposed))


def _infer(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    relu: bool,
) -> Tensor:
    checks.rank("input", input, 4, "(N, C, H, W)")
    checks.rank("weight", weight, 4, "(Cout, C, kh, kw)")
    checks.same_device("input", input, weight=weight, bias=bias, residual=residual)
    for name, tensor in {"input": input, "weight": weight, "bias": bias, "residual": residual}.items():
        if tensor is not None:
            checks.dtype(name, tensor, (torch.float32,))
    checks.one_for_each_axis("stride", stride, 2, minimum=1)
    checks.one_for_each_axis("padding", padding, 2, minimum=0)
    checks.one_for_each_axis("dilation", dilation, 2, minimum=1)
    sizes = measure(input, weight, stride, padding, dilation, transposed)
    if transposed:
        checks.shape(
            "weight", weight, (sizes.channels, sizes.outputs, stride[0], stride[0]), "(C, Cout, stride, stride)"
        )
        if (stride[1], *padding, *dilation) != (stride[0], 0, 0, 1, 1):
            raise ValueError(
                f"transposed needs one stride, and no padding or dilation; got {stride, padding, dilation}"
            )
    else:
        checks.shape("weight", weight, (sizes.outputs, sizes.channels, *weight.shape[2:]), "(Cout, C, kh, kw)")
    if not all(holds(size > 0) for size in (*weight.shape, *input.shape[2:], sizes.out_height, sizes.out_width)):
        raise ValueError(f"weight of shape {tuple(weight.shape)} must fit input of shape {tuple(input.shape)}")
    shape = sizes.output_shape
    if bias is not None:
        checks.shape("bias", bias, (sizes.outputs,), "(Cout,)")
    if residual is not None:
        checks.shape("residual", residual, shape, "of the output")
    checks.fits_memory("input, with this weight and padding,", math.prod(shape) * input.element_size())
    return torch.empty(shape, dtype=input.dtype, device=input.device, memory_format=torch.channels_last)


# `conv2d` of one group in f32, plus `residual`, and then a ReLU. The result is channels-last. A transposed one must
# have a square kernel of the size of its stride.
DENSE_CONV = Operator(
    "dense_conv(Tensor input, Tensor weight, Tensor? bias, Tensor? residual, int[] stride, int[] padding, "
    "int[] dilation, bool transposed, bool relu) -> Tensor",
    backends=Backends(__package__, cpu="cpu", onnx="reference"),
    infer=_infer,
    reference=reference.dense_conv,
)
