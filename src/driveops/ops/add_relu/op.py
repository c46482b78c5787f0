from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.catalogue import publish
from driveops.core.in_place import InPlaceOperator
from driveops.core.operator import Operator, is_transformed
from driveops.core.symbols import holds, shapes_agree, surely, surely_same_shape
from driveops.ops.add_relu import plan, reference


def add_relu(x: Tensor, y: Tensor) -> Tensor:
    """``relu(x + y)`` in one pass, with torch's broadcasting, type promotion and bits. Autocast casts nothing."""
    checks.tensors(x=x, y=y)
    return _FORWARD.call(x, y)


def add_relu_(x: Tensor, y: Tensor) -> Tensor:
    """Overwrites `x` with ``relu(x + y)`` and returns it. `y` must broadcast to the shape of `x`."""
    checks.tensors(x=x, y=y)
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or is_transformed(x):
        # Tracers and transforms rewrite a mutation as a copy anyway.
        _check_in_place(x, y)
        return x.copy_(_FORWARD.call(x, y))
    _IN_PLACE.call(x, y)
    return x


def _check(x: Tensor, y: Tensor) -> torch.Size:
    """Returns the broadcast shape."""
    checks.dtype("x", x, checks.FLOATS)
    checks.dtype("y", y, checks.FLOATS)
    checks.same_device("x", x, y=y)
    if surely_same_shape(x.shape, y.shape):
        return x.shape
    rank = max(x.dim(), y.dim())
    pairs = list(zip((1,) * (rank - x.dim()) + x.shape, (1,) * (rank - y.dim()) + y.shape, strict=True))
    if not all(surely(a == 1) or surely(b == 1) or holds(a == b) for a, b in pairs):
        raise ValueError(f"y must broadcast with x of shape {tuple(x.shape)}, got {tuple(y.shape)}")
    return torch.Size([b if surely(a == 1) else a for a, b in pairs])


def _infer(x: Tensor, y: Tensor) -> Tensor:
    dtype = x.dtype
    # Comparing whole shapes is quicker, and safe for tensors that are no tracer's.
    are_real = type(x) is type(y) is Tensor and not torch.compiler.is_compiling()
    are_alike = x.shape == y.shape if are_real else surely_same_shape(x.shape, y.shape)
    if are_alike and dtype is y.dtype and dtype in checks.FLOATS and x.device == y.device:
        return torch.empty_like(x)
    shape = _check(x, y)
    dtype = torch.result_type(x, y)
    for operand in (x, y):
        if surely_same_shape(operand.shape, shape):
            return torch.empty_like(operand, dtype=dtype)
    return x.new_empty(shape, dtype=dtype)


def _infer_backward(grad: Tensor, output: Tensor) -> Tensor:
    checks.dtype("output", output, checks.FLOATS)
    checks.dtype("grad", grad, (output.dtype,))
    checks.shape("grad", grad, output.shape, "of the output")
    checks.same_device("grad", grad, output=output)
    return torch.empty_like(output)


def _infer_unbroadcast(grad: Tensor, shape: list[int]) -> Tensor:
    checks.dtype("grad", grad, checks.FLOATS)
    sizes = zip(reversed(shape), reversed(grad.shape), strict=False)
    if len(shape) > grad.dim() or not all(surely(size == 1) or holds(size == full) for size, full in sizes):
        raise ValueError(f"shape must broadcast to that of grad, {tuple(grad.shape)}, got {tuple(shape)}")
    return grad.new_empty(shape)


def _save(ctx: Any, arguments: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(output)
    ctx.shapes = [argument.shape for argument in arguments]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    passed = _BACKWARD.call(grad, *ctx.saved_tensors)

    def for_shape(shape: torch.Size) -> Tensor:
        return passed if surely_same_shape(shape, passed.shape) else _UNBROADCAST.call(passed, shape)

    return tuple(
        for_shape(shape) if needed else None for shape, needed in zip(ctx.shapes, ctx.needs_input_grad, strict=True)
    )


_FORWARD = Operator(
    "add_relu(Tensor x, Tensor y) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="reference"),
    infer=_infer,
    reference=reference.add_relu,
    plan=plan.add_relu,
)
_BACKWARD = Operator(
    "add_relu_backward(Tensor grad, Tensor output) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=_infer_backward,
    reference=reference.add_relu_backward,
)
_FORWARD.set_gradient(_save, _backward, _BACKWARD)
_UNBROADCAST = Operator(
    "unbroadcast(Tensor grad, SymInt[] shape) -> Tensor",
    backends=Backends(__package__, cpu="cpu"),
    infer=_infer_unbroadcast,
    reference=reference.unbroadcast,
)


def _check_in_place(x: Tensor, y: Tensor) -> None:
    shape = _check(x, y)
    if not shapes_agree(shape, x.shape):
        raise ValueError(f"y must broadcast to the shape of x, {tuple(x.shape)}, got {tuple(y.shape)}")
    if _shares_elements(x):
        raise ValueError(f"x must not be an expanded tensor, or any whose elements overlap; got strides {x.stride()}")


def _shares_elements(x: Tensor) -> bool:
    """After `expand`, or after `unfold`, which leaves more elements than the memory from the first to the last."""
    if not torch.compiler.is_compiling() and x.is_contiguous():
        return False
    axes = list(zip(x.shape, x.stride(), strict=True))
    is_expanded = any(surely(stride == 0) and surely(size > 1) for size, stride in axes)
    span = 1 + sum((size - 1) * stride for size, stride in axes)
    return is_expanded or (surely(x.numel() > 0) and surely(x.numel() > span))


_IN_PLACE = InPlaceOperator("add_relu_(Tensor(a!) x, Tensor y) -> ()", functional=_FORWARD, check=_check_in_place)

publish(add_relu, main=_FORWARD, helpers=(_UNBROADCAST,))
publish(add_relu_, main=_IN_PLACE, helpers=(_FORWARD, _UNBROADCAST))
