"""Operators whose outputs have as many rows as the values decide."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import backends, guard, replay, symbols, torch_private
from driveops.core.operator import Operator


class InTwoSteps(NamedTuple):
    """A CPU kernel that is split where it learns a size, so that a small call can replay the first step.

    Attributes:
        start: Takes the arguments, reads no value, and returns tensors.
        finish: Takes the tuple of those and then the arguments, and returns the outputs.
    """

    start: Callable[..., tuple[Tensor, ...]]
    finish: Callable[..., Any]


class DataDependentOperator(Operator):
    """Its kernels are ``name(*arguments)``, and return their outputs; the CPU's may be `InTwoSteps`.

    It has no gradient.

    Args:
        check: Checks the arguments without reading values.
        allocate: Takes the number of rows and the arguments, and returns uninitialised outputs, for tracing.
        feeds_layers: Whether the rows are a network's, so that its layers may ask how many there are.
        padding: A value for rows that the caller ignores. With it, `torch.vmap` can stack unequal numbers of rows.
    """

    def __init__(
        self,
        schema: str,
        *,
        check: Callable[..., Any],
        allocate: Callable[..., Any],
        feeds_layers: bool = False,
        padding: int | None = None,
        **rest: Any,
    ) -> None:
        self._allocate = allocate
        self._feeds_layers = feeds_layers
        self._padding = padding
        super().__init__(schema, infer=check, differentiable=False, waits=True, **rest)

    def fake(self, *arguments: Any) -> Any:
        self.infer(*arguments)
        rows = torch.library.get_ctx().new_dynamic_size()
        if self._feeds_layers:
            symbols.expect_many(rows)
        return self._allocate(rows, *arguments)

    def outputs_to_fill(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return ()

    def stack(self, parts: Sequence[Tensor]) -> Tensor:
        if self._padding is not None:
            return torch.nn.utils.rnn.pad_sequence(list(parts), batch_first=True, padding_value=self._padding)
        if not all(symbols.shapes_agree(part.shape, parts[0].shape) for part in parts):
            lengths = [part.shape[0] for part in parts]
            raise ValueError(f"under vmap, {self.name} must find as many rows for each sample, got {lengths}")
        return super().stack(parts)

    def _run(self, *arguments: Any) -> Any:
        backend = backends.choose(arguments)
        if backend == "cpu" and not (
            torch_private.any_requires_grad(*arguments) or torch_private.may_autocast_on_cpu()
        ):
            return self._run_on(backend, arguments)  # Spares the two contexts.
        with torch.no_grad(), torch_private.without_autocast(arguments[0]):
            return self._run_on(backend, arguments)

    def _run_on(self, backend: str, arguments: tuple[Any, ...]) -> Any:
        if backend == "cpu":
            return self._finish_on_cpu(replay.run(self._run_on_cpu, arguments, self.validate), arguments)
        self._check(arguments)
        has_kernel = backend == "gpu" and self.backends.gpu is not None
        result = self._guard.run((), arguments) if has_kernel else guard.NO_KERNEL
        return self.reference(*arguments) if result is guard.NO_KERNEL else result

    def _run_on_cpu(self, *arguments: Any, validate: Callable[..., None] | None = None) -> Any:
        """As far as it can be replayed."""
        self.infer(*arguments)
        if validate is not None:
            validate(*arguments)
        kernel: Any = self.kernel("cpu")
        return kernel.start(*arguments) if type(kernel) is InTwoSteps else None

    def _finish_on_cpu(self, replayed: Any, arguments: tuple[Any, ...]) -> Any:
        kernel: Any = self.kernel("cpu") or self.reference
        return kernel.finish(replayed, *arguments) if type(kernel) is InTwoSteps else kernel(*arguments)
