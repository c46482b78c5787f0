import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu import elementwise
from driveops.ops.add_relu.gpu_plan import for_elements
from driveops.ops.add_relu.promotion import run_promoted


def add_relu(output: Tensor, x: Tensor, y: Tensor) -> None:
    run_promoted(_forward, output, x, y)


def add_relu_backward(passed: Tensor, grad: Tensor, output: Tensor) -> None:
    elementwise.combine(_pass_gradient, for_elements(platform_of(passed.device), passed), passed, grad, output)


def _forward(output: Tensor, x: Tensor, y: Tensor) -> None:
    elementwise.combine(_add_relu, for_elements(platform_of(output.device), output), output, x, y)


@triton.jit
def _add_relu(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    total = x + y
    return tl.where(total < 0, 0.0, total)  # Keeps NaN, which `tl.maximum` would drop.


@triton.jit
def _pass_gradient(grad: tl.tensor, output: tl.tensor) -> tl.tensor:
    return tl.where(output <= 0, 0.0, grad)
