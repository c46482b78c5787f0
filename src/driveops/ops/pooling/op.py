import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.checks import IntOrInts
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.tensors import empty_image
from driveops.ops.pooling import plan, reference
from driveops.ops.pooling.plan import pooled


def max_pool2d(x: Tensor, kernel_size: IntOrInts = 3, stride: IntOrInts = 2, padding: IntOrInts = 1) -> Tensor:
    """Max pooling with torch's values, NaN handling and gradient ties. Autocast casts nothing.

    The default window runs our kernels, which keep no indices for the backward pass. Other windows call torch.

    Args:
        x: (N, C, H, W) or (C, H, W).

    Returns:
        For the default window, (N, C, ⌈H/2⌉, ⌈W/2⌉) in the memory format of `x`.
    """
    checks.tensors(x=x)
    are_plain = type(kernel_size) is type(stride) is type(padding) is int  # Spares the usual call the checks below.
    if are_plain and (kernel_size, stride, padding, x.dim()) == (3, 2, 1, 4):
        return _FORWARD.call(x)
    if x.dim() == 3:
        return max_pool2d(x.unsqueeze(0), kernel_size, stride, padding).squeeze(0)
    window = checks.integers("kernel_size", kernel_size, 2, minimum=1)
    steps = checks.integers("stride", stride, 2, minimum=1)
    margins = checks.integers("padding", padding, 2, minimum=0)
    if window == (3, 3) and steps == (2, 2) and margins == (1, 1):
        return _FORWARD.call(x)

    _check(x)
    for size, reach, margin in zip(x.shape[2:], window, margins, strict=True):
        if 2 * margin > reach:
            raise ValueError(f"padding must be at most half of kernel_size {window}, got {margins}")
        if size + 2 * margin < reach:
            raise ValueError(f"kernel_size must fit x of shape {tuple(x.shape)} with padding {margins}, got {window}")
    return torch.nn.functional.max_pool2d(x, window, steps, margins)


def _check(x: Tensor) -> None:
    checks.rank("x", x, 4, "(N, C, H, W)")
    checks.dtype("x", x, checks.FLOATS)


def _infer(x: Tensor) -> Tensor:
    _check(x)
    batch, channels, height, width = x.shape
    return empty_image(x, (batch, channels, pooled(height), pooled(width)))


_FORWARD = Operator(
    "max_pool2d(Tensor x) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="reference"),
    infer=_infer,
    reference=reference.max_pool2d,
    plan=plan.max_pool2d,
)
define_backward(_FORWARD, "x")

publish(max_pool2d, main=_FORWARD)
