"""`torch.vmap` of any operator: it runs once for each sample."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from driveops.core import dynamo

if TYPE_CHECKING:
    from driveops.core.operator import Operator


@dynamo.untraced
def run_each_sample(operator: "Operator", info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
    """The rule for `torch.library.register_vmap`. `axes` has each tensor's batch axis, or None if it has none."""
    if operator.overload._schema.is_mutable and axes[0] is None:
        raise ValueError(f"the tensor that {operator.name} overwrites must be batched if another argument is")
    if info.batch_size == 0:  # One sample of zeros gives the shapes.
        samples = [[_zeros_for_sample(*pair) for pair in zip(arguments, axes, strict=True)]]
    else:
        samples = [
            [_sample(argument, axis, number) for argument, axis in zip(arguments, axes, strict=True)]
            for number in range(info.batch_size)
        ]
    results = [operator.call(*sample) for sample in samples]
    if results[0] is None:
        return None, None
    if isinstance(results[0], Tensor):
        return operator.stack(results)[: info.batch_size], 0
    outputs = [operator.stack(parts)[: info.batch_size] for parts in zip(*results, strict=True)]
    return tuple(outputs), 0


def _sample(argument: Any, axis: Any, number: int) -> Any:
    return argument.select(axis, number) if isinstance(axis, int) else argument


def _zeros_for_sample(argument: Any, axis: Any) -> Any:
    return torch.sum(argument, axis, dtype=argument.dtype) if isinstance(axis, int) else argument
