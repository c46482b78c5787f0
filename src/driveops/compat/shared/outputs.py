"""Writing into the tensors that a caller passes for results. They may have any strides.

Each keyword is an argument's name, with the pair of that tensor and its values. All are checked before any is written.
"""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.operator import OPERATORS, Operator
from driveops.ops._shared.into import call_into
from driveops.ops._shared.links.planes import SUM_INTO_PLANES, is_being_saved, sum_into_planes


def fill(**outputs: tuple[Tensor, Tensor]) -> None:
    _check_all(outputs)
    for output, values in outputs.values():
        output.copy_(values)


def add_to(**outputs: tuple[Tensor, Tensor]) -> None:
    _check_all(outputs)
    for output, values in outputs.values():
        output.add_(values)


def fill_by(operator: Operator, arguments: tuple[Any, ...], shape: tuple[int, ...], **output: Tensor) -> None:
    """As `fill` for one output, with the operator's result in that `shape`. The kernel writes there if it can."""
    ((name, tensor),) = output.items()
    if not (isinstance(tensor, Tensor) and tensor.shape == shape and call_into(operator, arguments, [tensor])):
        (result,) = _as_list(operator.call(*arguments))
        fill(**{name: (tensor, result.view(shape))})


def fill_planes(links: tuple[Any, ...], shape: tuple[int, ...], **output: Tensor) -> None:
    """As `fill_by` with SUM_LINKS and its arguments, for an output of the `shape` (images, C, …)."""
    images, area = shape[0], math.prod(shape[2:])
    if is_being_saved():
        ((name, tensor),) = output.items()
        fill(**{name: (tensor, sum_into_planes(links, images, area).view(shape))})
    else:
        fill_by(SUM_INTO_PLANES, (*links[:-1], images, area), shape, **output)


def add_by(operator: Operator, arguments: tuple[Any, ...], kernel_adds_first: bool = False, **outputs: Tensor) -> None:
    """As `add_to`, with the operator's results in their order. Callers pass zeros, which the kernel can overwrite."""
    if not call_into(operator, arguments, list(outputs.values()), adds=True, kernel_adds_first=kernel_adds_first):
        results = _as_list(operator.call(*arguments))
        add_to(**{name: (outputs[name], result) for name, result in zip(outputs, results, strict=True)})


def add_gradients(operator: str, grad: Tensor, *arguments: Any, needed: list[bool], **outputs: Tensor) -> None:
    add_by(OPERATORS[f"{operator}_backward"], (grad.detach(), *arguments, needed), kernel_adds_first=False, **outputs)


def check_output(name: str, output: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """That `output` can take values of this shape and dtype."""
    checks.tensors(**{name: output})
    checks.shape(name, output, shape, "of the result")
    if _kind(dtype) > _kind(output.dtype):
        raise TypeError(f"{name} must have a dtype that holds {dtype}, got {output.dtype}")
    if is_expanded(output):
        raise ValueError(f"{name} must have memory for each element, got the strides {output.stride()}")
    if output.requires_grad and output.is_leaf and torch.is_grad_enabled():
        raise RuntimeError(f"{name} must not be a leaf tensor that requires grad, since it is overwritten")
    if not torch.compiler.is_compiling() and output.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(f"{name} must not be an inference tensor outside inference mode, since it is overwritten")


def is_expanded(tensor: Tensor) -> bool:
    repeats = [size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    return tensor.numel() > 0 and any(repeats)


def _kind(dtype: torch.dtype) -> int:
    """Each holds the kinds below it, as for `torch.can_cast`, at which Dynamo would break its graph."""
    if dtype.is_complex:
        return 3
    if dtype.is_floating_point:
        return 2
    return 0 if dtype is torch.bool else 1


def _as_list(results: Any) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


def _check_all(outputs: dict[str, tuple[Tensor, Tensor]]) -> None:
    for name, (output, values) in outputs.items():
        check_output(name, output, tuple(values.shape), values.dtype)
