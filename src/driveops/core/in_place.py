"""The form of an operator that overwrites its first argument."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.core import backends
from driveops.core.operator import Operator, gradient_function


class InPlaceOperator(Operator):
    """Runs the kernels and the gradient of `functional`, with the first argument as the output.

    That gradient must need only the output, and the kernels must allow the output to be their first operand.
    """

    def __init__(self, schema: str, *, functional: Operator, check: Callable[..., None]) -> None:
        self._functional = functional
        super().__init__(
            schema, package=functional.package, infer=check, reference=functional.reference, plan=functional.plan
        )
        save, backward = functional.gradient

        def forward(ctx: Any, target: Tensor, *others: Any) -> Tensor:
            with torch._C._AutoDispatchBelowAutograd():
                self.call(target, *others)
            ctx.mark_dirty(target)
            save(ctx, (target, *others), target)
            return target

        self._function = gradient_function(self.name, forward, backward)

    def backend_for(self, tensor: Tensor) -> str:
        return self._functional.backend_for(tensor)

    def _run(self, *arguments: Any) -> None:
        target, *others = arguments
        self._check(arguments)
        kernel = backends.find_kernel(self.package, backends.choose(arguments), self._functional.name)
        if kernel is None:
            target.copy_(self.reference(*arguments))
        else:
            kernel(target, target, *[other.clone() if _overlaps(other, target) else other for other in others])
        torch.autograd.graph.increment_version(target)

    def _run_tracked(self, arguments: tuple[Any, ...]) -> None:
        """Autograd looks at a function's target only after it has been overwritten, but at that of a copy before."""
        target = arguments[0]
        base = target if target._base is None else target._base
        if target.requires_grad and base.is_leaf:
            raise RuntimeError(f"{self.name} cannot overwrite a leaf tensor that requires grad, or a view of one")
        if base is target:
            super()._run_tracked(arguments)
        else:  # It refuses many kinds of view, such as those from `chunk`.
            self._copy_result(arguments)

    def _run_transformed(self, keys: torch.DispatchKeySet, arguments: tuple[Any, ...]) -> None:
        self._copy_result(arguments)

    def _copy_result(self, arguments: tuple[Any, ...]) -> None:
        self._check(arguments)
        arguments[0].copy_(self._functional.call(*arguments))

    def _check(self, arguments: tuple[Any, ...]) -> None:
        self.infer(*arguments)
        if arguments[0].is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError(f"{self.name} cannot overwrite an inference tensor outside inference mode")


def _overlaps(other: Tensor, target: Tensor) -> bool:
    """Whether writing an element of `target` might change an element of `other` that has yet to be read."""
    start, other_start = target.data_ptr(), other.data_ptr()
    is_alike = other.shape == target.shape and other.stride() == target.stride() and other.dtype is target.dtype
    if start == other_start and is_alike:
        return False
    return other_start < start + _span(target) and start < other_start + _span(other)


def _span(tensor: Tensor) -> int:
    """Bytes from the start of the first element to the end of the last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize
