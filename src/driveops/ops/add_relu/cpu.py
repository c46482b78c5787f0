import itertools
import math

from torch import Tensor

from driveops.core import settings
from driveops.cpu import elementwise, reduce
from driveops.cpu.kernel import inline
from driveops.cpu.vector import Vector, where
from driveops.ops.add_relu.plan import plan_elements
from driveops.ops.add_relu.promotion import run_promoted


def add_relu(output: Tensor, x: Tensor, y: Tensor) -> None:
    run_promoted(_forward, output, x, y)


def _forward(output: Tensor, x: Tensor, y: Tensor) -> None:
    elementwise.combine(_add_relu, plan_elements(output.numel(), settings.current_platform()), output, x, y)


def add_relu_backward(passed: Tensor, grad: Tensor, output: Tensor) -> None:
    plan = plan_elements(output.numel(), settings.current_platform())
    elementwise.combine(_pass_gradient, plan, passed, grad, output)


def unbroadcast(total: Tensor, grad: Tensor, shape: list[int]) -> None:
    """Sums each run of broadcast axes in turn, walking `grad` in its memory order."""
    kept = total.view([1] * (grad.dim() - len(shape)) + list(shape))
    order = sorted(range(grad.dim()), key=grad.stride, reverse=True)
    sums = grad.permute(order).contiguous()
    kept = kept.permute(order)

    # Neighbouring axes that are all summed, or all kept, act as one.
    axes = [(size, kept_size == 1) for size, kept_size in zip(sums.shape, kept.shape, strict=True) if size != 1]
    runs = itertools.groupby(axes, key=lambda axis: axis[1])
    merged = [(math.prod(size for size, _ in run), is_summed) for is_summed, run in runs]

    inner = 1
    while merged:
        size, is_summed = merged.pop()
        if is_summed:
            outer = math.prod(outer_size for outer_size, _ in merged)
            sums = reduce.sum_middle_axis(sums, outer, size, inner)
        else:
            inner *= size
    kept.copy_(sums.view(kept.shape))


@inline
def _add_relu(x: Vector, y: Vector) -> Vector:
    total = x + y
    return where(total < 0, 0.0, total)  # Keeps NaN and −0, as torch does.


@inline
def _pass_gradient(grad: Vector, output: Vector) -> Vector:
    return where(output <= 0, 0.0, grad)
