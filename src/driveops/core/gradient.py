"""The usual backward pass: a second operator that takes the incoming gradients and the forward arguments."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks, torch_private
from driveops.core.backends import Backends
from driveops.core.operator import LIBRARY, Operator
from driveops.core.schema import Parameter, Schema


def define_backward(
    forward: Operator,
    *differentiable: str,
    backends: Backends | None = None,
    outputs: tuple[str, ...] = ("output",),
    grads: tuple[str, ...] = ("output",),
    saved: tuple[str, ...] = (),
    waits: bool = False,
) -> Operator:
    """Defines ``<name>_backward(grad…, saved…, *arguments, needed)`` and makes it the gradient of `forward`.

    `needed` has a flag for each name in `differentiable`; the operator returns just those gradients, each laid out as
    `torch.empty_like` of its argument. Its kernel takes that list, and then the operator's arguments.

    Args:
        differentiable: The arguments that get a gradient.
        backends: By default those of `forward`, so that each of its modules must have the backward kernel too.
        outputs: A name for each tensor that `forward` returns. Several are a tuple in its schema.
        grads: The outputs that have a gradient.
        saved: The outputs that the kernel reads, such as a maximum's indices. The reference does without them.
        waits: As for `Operator`.
    """
    backward = _Backward(forward, differentiable, outputs, grads, saved)
    grad_names = ["grad"] if len(grads) == 1 else [f"grad_{name}" for name in grads]
    leading = [Parameter("Tensor", name) for name in (*grad_names, *saved)]
    parameters = (*leading, *forward.schema.parameters, Parameter("bool[]", "needed"))
    operator = Operator(
        str(Schema(f"{forward.name}_backward", parameters, "Tensor[]")),
        infer=backward.infer,
        reference=backward.reference,
        backends=backends or forward.backends._replace(onnx=None),
        validate=backward.validate,
        waits=waits,
    )
    LIBRARY.impl(operator.name, backward.run_batched, "Batched")
    forward.set_gradient(backward.save, backward.run, operator)
    return operator


def unpack(gradients: list[Tensor], needed: list[bool]) -> list[Tensor | None]:
    """A backward kernel's outputs, with None in the place of each gradient that is not needed."""
    remaining = iter(gradients)
    return [next(remaining) if flag else None for flag in needed]


class _Backward:
    """The callables of a backward operator, and the two halves of the autograd function that calls it."""

    def __init__(
        self,
        forward: Operator,
        differentiable: tuple[str, ...],
        outputs: tuple[str, ...],
        grads: tuple[str, ...],
        saved: tuple[str, ...],
    ) -> None:
        self.forward = forward
        self.differentiable = differentiable
        self.names = [parameter.name for parameter in forward.schema.parameters]
        self.positions = [self.names.index(name) for name in differentiable]
        self.with_grads = [outputs.index(name) for name in grads]
        self.saved = [outputs.index(name) for name in saved]
        self.has_one_grad_of_several = len(grads) == 1 < len(outputs)
        self.leading = len(grads) + len(saved)

    def infer(self, *given: Any) -> list[Tensor]:
        *arguments, needed = given[self.leading :]
        outputs = _as_tuple(self.forward.infer(*arguments))
        for position, output in enumerate((*self.with_grads, *self.saved)):
            name = "grad" if position < len(self.with_grads) else "a saved output"
            checks.shape(name, given[position], outputs[output].shape, "of the output")
            checks.dtype(name, given[position], (outputs[output].dtype,))
            checks.same_device(name, given[position], **{self.names[0]: arguments[0]})
        if len(needed) != len(self.positions) or any(arguments[at] is None for at in self._wanted(needed)):
            raise ValueError(
                f"needed must flag which of {self.differentiable} were given and get a gradient, got {needed}"
            )
        return [torch.empty_like(arguments[at]) for at in self._wanted(needed)]

    def validate(self, *given: Any) -> None:
        if self.forward.validate is not None:
            self.forward.validate(*given[self.leading : -1])

    def reference(self, *given: Any) -> tuple[Tensor, ...]:
        *arguments, needed = given[self.leading :]
        keep_graph = torch.is_grad_enabled() and torch_private.any_requires_grad(*given)
        with torch_private.autograd_again():
            arguments = [_traceable(argument, keep_graph) for argument in arguments]
            inputs = [arguments[at].requires_grad_() for at in self._wanted(needed)]
            results = _as_tuple(self.forward.reference(*arguments))
            pairs = [(results[at], grad) for at, grad in zip(self.with_grads, given, strict=False)]
            outputs = [output for output, _ in pairs if output.requires_grad]
            grads = [grad.to(output.dtype) for output, grad in pairs if output.requires_grad]
            if not outputs:  # A sum of no terms.
                return tuple(torch.zeros_like(each) for each in inputs)
            return torch.autograd.grad(outputs, inputs, grads, create_graph=keep_graph, materialize_grads=True)

    @torch_private.never_traced
    def run_batched(self, *given: Any) -> list[Tensor]:
        """For `is_grads_batched` and vectorised Jacobians. Their older form of vmap takes no rule of ours."""
        self.infer(*given)
        with torch_private.without_autocast(given[0]):
            return list(self.reference(*given))

    def save(self, ctx: Any, arguments: tuple[Any, ...], output: Any) -> None:
        kept = (*[_as_tuple(output)[at] for at in self.saved], *arguments)
        ctx.save_for_backward(*[_savable(each) if isinstance(each, Tensor) else None for each in kept])
        if self.has_one_grad_of_several:  # Autograd would fill a tensor with zeros for each of the others.
            ctx.set_materialize_grads(False)
        ctx.constants = [None if isinstance(each, Tensor) else each for each in kept]

    def run(self, ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        assert self.forward.backward is not None
        if grads[self.with_grads[0]] is None:
            return (None,) * len(self.names)
        pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
        kept = [constant if tensor is None else tensor for tensor, constant in pairs]
        needed = [ctx.needs_input_grad[at] for at in self.positions]
        found = self.forward.backward.call(*[grads[at] for at in self.with_grads], *kept, needed)
        gradients = dict(zip(self._wanted(needed), found, strict=True))
        return tuple(gradients.get(at) for at in range(len(self.names)))

    def _wanted(self, needed: list[bool]) -> list[int]:
        return [position for position, flag in zip(self.positions, needed, strict=True) if flag]


def _as_tuple(output: Any) -> tuple[Tensor, ...]:
    return (output,) if isinstance(output, Tensor) else tuple(output)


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
