"""The form of an operator that overwrites its first argument."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driveops.core import backends, replay, torch_private
from driveops.core.operator import Operator, gradient_function
from driveops.core.tensors import span


class InPlaceOperator(Operator):
    """Runs the kernels and the gradient of `functional`, with the first argument as the output.

    That gradient must need only the output, and the kernels must allow the output to be their first operand.
    """

    def __init__(self, schema: str, *, functional: Operator, check: Callable[..., None]) -> None:
        self._functional = functional
        super().__init__(
            schema, infer=check, reference=functional.reference, backends=functional.backends, plan=functional.plan
        )
        self.backward = functional.backward
        save, backward = functional.gradient

        def forward(ctx: Any, target: Tensor, *others: Any) -> Tensor:
            with torch_private.below_autograd():
                self.call(target, *others)
            ctx.mark_dirty(target)
            save(ctx, (target, *others), target)
            return target

        self._function = gradient_function(self.name, forward, backward)

    def kernel(self, backend: str) -> Callable[..., Any] | None:
        return self._functional.kernel(backend)

    def _run(self, *arguments: Any) -> None:
        target, *others = arguments
        backend = backends.choose(arguments)
        if backend == "cpu" and self.backends.cpu is not None:
            self._check_writable(target)
            replay.run(self._overwrite_on_cpu, _apart(target, others))
        else:
            self._check(arguments)
            if not (backend == "gpu" and self._functional.fill_on_gpu(target, _apart(target, others))):
                target.copy_(self.reference(*arguments))
        torch.autograd.graph.increment_version(target)

    def _overwrite_on_cpu(self, target: Tensor, *others: Any) -> None:
        kernel: Any = self.kernel("cpu")
        self.infer(target, *others)
        kernel(target, target, *others)

    def _run_tracked(self, arguments: tuple[Any, ...]) -> None:
        """Autograd looks at a function's target only after it has been overwritten, but at that of a copy before."""
        target = arguments[0]
        if target.requires_grad and target.is_leaf:
            raise RuntimeError(f"{self.name} cannot overwrite a leaf tensor that requires grad")
        if torch_private.may_be_view(target):  # It refuses many kinds of view, such as those of a leaf or from `chunk`.
            self._copy_result(arguments)
        else:
            super()._run_tracked(arguments)

    def _run_transformed(self, keys: torch.DispatchKeySet, arguments: tuple[Any, ...]) -> None:
        self._copy_result(arguments)

    def _copy_result(self, arguments: tuple[Any, ...]) -> None:
        self._check(arguments)
        arguments[0].copy_(self._functional.call(*arguments))

    def _check(self, arguments: tuple[Any, ...]) -> None:
        self.infer(*arguments)
        self._check_writable(arguments[0])

    def _check_writable(self, target: Tensor) -> None:
        if target.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError(f"{self.name} cannot overwrite an inference tensor outside inference mode")


def _apart(target: Tensor, others: list[Tensor]) -> tuple[Tensor, ...]:
    """The operands, with a copy of each that writing to the target would change too early."""
    return (target, *[other.clone() if _overlaps(other, target) else other for other in others])


def _overlaps(other: Tensor, target: Tensor) -> bool:
    """Whether writing an element of `target` might change an element of `other` that has yet to be read."""
    start, other_start = target.data_ptr(), other.data_ptr()
    if start == other_start and (other.shape, other.stride(), other.dtype) == (
        target.shape,
        target.stride(),
        target.dtype,
    ):
        return False
    return other_start < start + span(target) * target.itemsize and start < other_start + span(other) * other.itemsize
