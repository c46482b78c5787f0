"""Letting an operator's kernel write into tensors that the caller already has."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from driveops.core import backends, memory
from driveops.core.operator import Operator
from driveops.core.torch_private import any_requires_grad, nothing_intercepts

_BYTES_AT_A_TIME = 1 << 22  # Of the search for anything but zeros, which can then stop early.


def is_plain_cpu_call(*arguments: Any) -> bool:
    """Whether CPU kernels serve, with no compiler, mode or transform to see the call. The first is a tensor."""
    is_on_cpu = isinstance(arguments[0], Tensor) and arguments[0].is_cpu
    return is_on_cpu and nothing_intercepts(arguments) and backends.choose(arguments) == "cpu"


def call_into(
    operator: Operator,
    arguments: tuple[Any, ...],
    outputs: Sequence[Tensor],
    adds: bool = False,
    kernel_adds_first: bool = False,
) -> bool:
    """Runs the kernel on `outputs` if that is as good as copying its results there.

    Args:
        outputs: One for each result. It may have another shape if both are contiguous, which the caller must check.
        adds: Whether the results are to be added instead. The outputs must then have their shapes, and hold only zeros,
            for which a GPU would have to wait.
        kernel_adds_first: With `adds`, that the CPU kernel can add to the first output, whatever that holds. It is
            given ``adds_first=True``.

    Returns:
        Whether it ran. If not, the caller has to fill the outputs, or add to them.
    """
    backend = _backend_of_plain_call((*arguments, *outputs))
    if backend is None or getattr(operator.backends, backend) is None or (adds and backend == "gpu"):
        return False
    inferred = operator.infer(*arguments)
    results = [inferred] if isinstance(inferred, Tensor) else inferred
    if not can_overwrite(outputs, [each.dtype for each in results], arguments):
        return False
    for output, result in zip(outputs, results, strict=True):
        fits = output.shape == result.shape if adds else output.numel() == result.numel()
        if not (fits and result.is_contiguous()):
            return False
    if adds and not all(map(_holds_zeros, outputs[1:] if kernel_adds_first else outputs)):
        return False
    if operator.validate is not None:
        operator.validate(*arguments)

    views = [output.detach().view(result.shape) for output, result in zip(outputs, results, strict=True)]
    into = views[0] if isinstance(inferred, Tensor) else type(inferred)(views)
    if backend == "cpu":
        for view in views:
            memory.prefer_huge_pages(view)
        kernel: Any = operator.kernel("cpu")
        kernel(into, *arguments, **({"adds_first": True} if kernel_adds_first else {}))
    elif not operator.fill_on_gpu(into, arguments):
        return False
    for output in outputs:
        torch.autograd.graph.increment_version(output)
    return True


def _backend_of_plain_call(arguments: tuple[Any, ...]) -> str | None:
    """``"cpu"`` or ``"gpu"``, if kernels serve and neither autograd, autocast nor anything else would see the call."""
    if not (isinstance(arguments[0], Tensor) and nothing_intercepts(arguments, autocasts=True)):
        return None
    if torch.is_grad_enabled() and any_requires_grad(*arguments):
        return None
    backend = backends.choose(arguments)
    return None if backend == "reference" else backend


def can_overwrite(outputs: Sequence[Any], dtypes: Sequence[torch.dtype], arguments: tuple[Any, ...]) -> bool:
    """Whether a kernel that reads the arguments may take these as its flat outputs. It checks no sizes."""
    for output, dtype in zip(outputs, dtypes, strict=True):
        if not isinstance(output, Tensor) or output.device != arguments[0].device:
            return False
        if output.dtype is not dtype or not output.is_contiguous():
            return False
        if output.requires_grad and torch.is_grad_enabled():
            return False
        if output.is_inference() and not torch.is_inference_mode_enabled():
            return False
    return not _share_memory(outputs, arguments)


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
