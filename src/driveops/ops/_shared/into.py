"""Letting an operator's CPU kernel write into tensors that the caller already has."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops.core import backends, memory
from driveops.core.operator import Operator
from driveops.core.torch_private import any_requires_grad, nothing_intercepts

_BYTES_AT_A_TIME = 1 << 22  # Of the search for anything but zeros, which can then stop early.


def call_into(operator: Operator, arguments: tuple[Any, ...], outputs: Sequence[Tensor], adds: bool = False) -> bool:
    """Runs the kernel on `outputs` if that is as good as copying its results there. Otherwise it writes nothing.

    Args:
        outputs: One for each result. It may have another shape if both are contiguous, which the caller must check.
        adds: Whether the results are to be added instead. The outputs must then have their shapes, and hold only zeros.

    Returns:
        Whether it ran.
    """
    everything = (*arguments, *outputs)
    if not nothing_intercepts(everything, autocasts=True) or backends.choose(arguments) != "cpu":
        return False
    kernel = operator.kernel("cpu")
    if kernel is None or (torch.is_grad_enabled() and any_requires_grad(*everything)):
        return False
    inferred = operator.infer(*arguments)
    results = [inferred] if isinstance(inferred, Tensor) else inferred
    if not all(_can_stand_for(*pair, same_shape=adds) for pair in zip(outputs, results, strict=True)):
        return False
    if _share_memory(outputs, arguments) or (adds and not all(map(_holds_zeros, outputs))):
        return False
    if operator.validate is not None:
        operator.validate(*arguments)
    targets = [output.detach().view(result.shape) for output, result in zip(outputs, results, strict=True)]
    for target in targets:
        memory.prefer_huge_pages(target)
    kernel(targets[0] if isinstance(inferred, Tensor) else type(inferred)(targets), *arguments)
    for output in outputs:
        torch.autograd.graph.increment_version(output)
    return True


def _can_stand_for(output: Any, result: Tensor, same_shape: bool) -> bool:
    if not (isinstance(output, Tensor) and output.is_cpu and output.dtype is result.dtype):
        return False
    if output.is_inference() and not torch.is_inference_mode_enabled():
        return False
    fits = output.shape == result.shape if same_shape else output.numel() == result.numel()
    return fits and output.is_contiguous() and result.is_contiguous()


def _share_memory(outputs: Sequence[Tensor], arguments: tuple[Any, ...]) -> bool:
    """Whether an output lies in the storage of an argument, or over another output."""
    written = [(each.data_ptr(), each.nbytes) for each in outputs]
    storages = [each.untyped_storage() for each in arguments if isinstance(each, Tensor)]
    read = [(each.data_ptr(), each.nbytes()) for each in storages]
    pairs = itertools.chain(itertools.combinations(written, 2), itertools.product(written, read))
    return any(start < other + other_size and other < start + size for (start, size), (other, other_size) in pairs)


def _holds_zeros(tensor: Tensor) -> bool:
    """By the largest byte, which torch finds as fast as it can read. So −0 does not count."""
    parts = tensor.detach().view(-1).view(torch.uint8).split(_BYTES_AT_A_TIME)
    return tensor.numel() == 0 or not any(part.max() for part in parts)
