"""The usual backward pass: a second operator that takes the incoming gradient and the forward arguments."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks, dynamo
from driveops.core.operator import LIBRARY, Operator


def define_backward(forward: Operator, *differentiable: str) -> Operator:
    """Defines ``<name>_backward(grad, *arguments, needed)`` and makes it the gradient of `forward`.

    `needed` has a flag for each name in `differentiable`; the operator returns just those gradients, each laid out as
    `torch.empty_like` of its argument. Its kernel is ``<name>_backward(gradients, grad, *arguments, needed)``.
    """
    names = [argument.name for argument in forward.overload._schema.arguments]
    positions = [names.index(name) for name in differentiable]

    def wanted(needed: list[bool]) -> list[int]:
        return [position for position, flag in zip(positions, needed, strict=True) if flag]

    def infer(grad: Tensor, *rest: Any) -> list[Tensor]:
        *arguments, needed = rest
        output = forward.infer(*arguments)
        checks.shape("grad", grad, output.shape, "of the output")
        checks.dtype("grad", grad, (output.dtype,))
        checks.same_device("grad", grad, **{names[0]: arguments[0]})
        if len(needed) != len(positions) or any(arguments[position] is None for position in wanted(needed)):
            raise ValueError(f"needed must flag which of {differentiable} were given and get a gradient, got {needed}")
        return [torch.empty_like(arguments[position]) for position in wanted(needed)]

    def reference(grad: Tensor, *rest: Any) -> tuple[Tensor, ...]:
        *arguments, needed = rest
        keep_graph = torch.is_grad_enabled() and torch._C._any_requires_grad(grad, *arguments)
        with _autograd_enabled():
            arguments = [_traceable(argument, keep_graph) for argument in arguments]
            inputs = [arguments[position].requires_grad_() for position in wanted(needed)]
            output = forward.reference(*arguments)
            if not output.requires_grad:  # A sum of no terms.
                return tuple(torch.zeros_like(each) for each in inputs)
            grad = grad.to(output.dtype)
            return torch.autograd.grad(output, inputs, grad, create_graph=keep_graph, materialize_grads=True)

    def validate(grad: Tensor, *rest: Any) -> None:
        if forward.validate is not None:
            forward.validate(*rest[:-1])

    parameters = forward.schema[forward.schema.index("(") + 1 : forward.schema.rindex(") ->")]
    operator = Operator(
        f"{forward.name}_backward(Tensor grad, {parameters}, bool[] needed) -> Tensor[]",
        package=forward.package,
        infer=infer,
        reference=reference,
        validate=validate,
    )

    @dynamo.untraced
    def run_batched(grad: Tensor, *rest: Any) -> list[Tensor]:
        """For `is_grads_batched` and vectorised Jacobians. Their older form of vmap takes no rule of ours."""
        infer(grad, *rest)
        with torch._C._DisableAutocast():
            return list(reference(grad, *rest))

    LIBRARY.impl(operator.name, run_batched, "Batched")

    def save(ctx: Any, arguments: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*[_savable(each) if isinstance(each, Tensor) else None for each in arguments])
        ctx.constants = [None if isinstance(each, Tensor) else each for each in arguments]

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = zip(ctx.saved_tensors, ctx.constants, strict=True)
        arguments = [constant if tensor is None else tensor for tensor, constant in saved]
        needed = [ctx.needs_input_grad[position] for position in positions]
        gradients = dict(zip(wanted(needed), operator.call(grad, *arguments, needed), strict=True))
        return tuple(gradients.get(position) for position in range(len(names)))

    forward.set_gradient(save, backward)
    return operator


def unpack(gradients: list[Tensor], needed: list[bool]) -> list[Tensor | None]:
    """A backward kernel's outputs, with None in the place of each gradient that is not needed."""
    remaining = iter(gradients)
    return [next(remaining) if flag else None for flag in needed]


def _savable(tensor: Tensor) -> Tensor:
    """Autograd refuses what was made in inference mode, as a map or a grouping that is kept for later may have been."""
    return tensor.clone() if tensor.is_inference() else tensor


def _traceable(argument: Any, keep_graph: bool) -> Any:
    """A new autograd node for a tensor, so that one passed as two arguments still gets two separate gradients."""
    if not isinstance(argument, Tensor):
        return argument
    if keep_graph and argument.requires_grad:
        return argument.view_as(argument)
    return argument.clone() if argument.is_inference() else argument.detach()


@contextlib.contextmanager
def _autograd_enabled() -> Iterator[None]:
    """Operators run below autograd; the reference's gradient needs it back."""
    keys = torch.DispatchKey
    with (
        torch.inference_mode(False),
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        yield
