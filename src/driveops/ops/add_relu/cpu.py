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


@inline
def _add_relu(x: Vector, y: Vector) -> Vector:
    total = x + y
    return where(total < 0, 0.0, total)  # Keeps NaN and −0, as torch does.


@inline
def _pass_gradient(grad: Vector, output: Vector) -> Vector:
    return where(output <= 0, 0.0, grad)
