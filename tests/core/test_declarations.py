"""What a new operator gets from its declaration. These are defined in a process of their own, to stay out of ours."""

import pytest

from driveops.core.backends import Backends
from tests.support import run_python


def test_a_kernel_that_is_declared_and_missing_is_an_error():
    backends = Backends("driveops.ops.pooling", cpu="cpu", gpu="misspelt")
    assert backends.find("cpu", "max_pool2d_backward").__name__ == "max_pool2d_backward"
    assert backends.find("onnx", "max_pool2d") is None
    with pytest.raises(NotImplementedError, match=r"max_pool2d_backwards is declared to be in driveops\.ops\.pooling"):
        backends.find("cpu", "max_pool2d_backwards")
    with pytest.raises(ModuleNotFoundError, match="misspelt"):
        backends.find("gpu", "max_pool2d")


KERNELS = """
def peak(outputs, x):
    for output, value in zip(outputs, (*x.max(dim=1), x.sum(dim=1))):
        output.copy_(value)

def peak_backward(gradients, grad_values, grad_sums, indices, x, needed):
    print("kernel")
    gradients[0].copy_(grad_sums[:, None]).scatter_add_(1, indices[:, None], grad_values[:, None])
"""
OPERATORS = """
import torch, driveops
from driveops.core.backends import Backends
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator

cube = Operator("cube(Tensor x) -> Tensor", infer=torch.empty_like, reference=lambda x: x**3)
peak = Operator(
    "peak(Tensor x) -> (Tensor, Tensor, Tensor)",
    infer=lambda x: tuple(x.new_empty(len(x), dtype=each) for each in (x.dtype, torch.int64, x.dtype)),
    reference=lambda x: (*x.max(dim=1), x.sum(dim=1)),
    backends=Backends("family", cpu="cpu"),
)
define_backward(peak, "x", outputs=("values", "indices", "sums"), grads=("values", "sums"), saved=("indices",))

def loss(x):
    values, _, sums = peak.call(cube.call(x))
    return (10 * values + sums).sum()

x = torch.tensor([[1.0, 2.0], [3.0, -1.0]], requires_grad=True)
for function in (loss, torch.compile(loss, backend="aot_eager", fullgraph=True), driveops.backend("reference")(loss)):
    print(torch.autograd.grad(function(x), x)[0].tolist())
print(torch.func.grad(loss)(x).tolist())
"""


def test_only_a_reference_and_several_outputs_with_a_saved_one(tmp_path):
    (tmp_path / "family").mkdir()
    (tmp_path / "family/cpu.py").write_text(KERNELS)
    gradient = "[[3.0, 132.0], [297.0, 3.0]]"
    assert run_python("-c", OPERATORS, cwd=tmp_path).splitlines() == ["kernel", gradient] * 2 + [gradient] * 2
