import itertools
import math

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.tensors import compute_dtype
from driveops.cpu import elementwise, reduce
from driveops.cpu.kernel import inline
from driveops.cpu.vector import Vector, where
from driveops.ops.add_relu.plan import plan_elements


def add_relu(output: Tensor, x: Tensor, y: Tensor) -> None:
    if not x.dtype is y.dtype is output.dtype:
        dtype = torch.result_type(x, y)
        if dtype is not output.dtype:  # In place, into the narrower type.
            wide = torch.empty_like(output, dtype=dtype)
            add_relu(wide, x, y)
            output.copy_(wide)
            return
        x, y = _readable_as(x, dtype), _readable_as(y, dtype)
    elementwise.combine(_add_relu, plan_elements(output.numel(), settings.current_platform()), output, x, y)


def add_relu_backward(passed: Tensor, grad: Tensor, output: Tensor) -> None:
    plan = plan_elements(output.numel(), settings.current_platform())
    elementwise.combine(_pass_gradient, plan, passed, grad, output)


def unbroadcast(total: Tensor, grad: Tensor, shape: list[int]) -> None:
    """Sums each run of broadcast axes in turn, walking `grad` in its memory order."""
    kept = total.view([1] * (grad.dim() - len(shape)) + shape)
    order = sorted(range(grad.dim()), key=grad.stride, reverse=True)
    sums, kept = grad.permute(order).contiguous(), kept.permute(order)
    axes = [(size, kept_size == 1) for size, kept_size in zip(sums.shape, kept.shape, strict=True) if size != 1]
    runs = [(summed, math.prod(size for size, _ in run)) for summed, run in itertools.groupby(axes, lambda a: a[1])]
    inner = 1
    for position, (summed, size) in reversed(list(enumerate(runs))):
        if summed:
            sums = reduce.sum_middle_axis(sums, math.prod(outer for _, outer in runs[:position]), size, inner)
        else:
            inner *= size
    kept.copy_(sums.view(kept.shape))


def _readable_as(operand: Tensor, dtype: torch.dtype) -> Tensor:
    """Loads widen half types to f32; any other promotion takes a copy."""
    return operand if compute_dtype(operand.dtype) is dtype else operand.to(dtype)


@inline
def _add_relu(x: Vector, y: Vector) -> Vector:
    total = x + y
    return where(total < 0, 0.0, total)  # Keeps NaN and −0, as torch does.


@inline
def _pass_gradient(grad: Vector, output: Vector) -> Vector:
    return where(output <= 0, 0.0, grad)
