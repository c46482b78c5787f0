"""Running one pass of a function, and how far off its results may be."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from driveops.bench.workload import Function, Pass
from driveops.core.settings import backend

Call = Callable[[], list[Tensor]]

# Relative to a tensor's largest value: two roundings for the half types, and a sum of 10⁴ to 10⁵ terms otherwise.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-4, torch.float16: 2**-9, torch.bfloat16: 2**-6}

_SIZES = 2048  # More than any cache holds, so that each size is new to it.
_SIZES_WITH_MEMORY = 4  # For calls that each hold a graph or a copy.
_CUT_STEP = 7919  # A prime, which spreads the sizes.


def make_call(function: Function, arguments: Sequence[Any], which: Pass, grad: Tensor | None = None) -> Call:
    """A call that returns the pass's outputs and gradients. It has its own copy of any argument that it overwrites."""
    if _is_in_place(function):
        arguments = [arguments[0].clone(), *arguments[1:]]
    if which == "forward":
        return lambda: _as_list(function(*arguments))
    arguments = [each.detach().requires_grad_() if is_float(each) else each for each in arguments]
    inputs = [each for each in arguments if is_float(each)]

    def gradients(output: Tensor, keep: bool) -> list[Tensor]:
        if not output.requires_grad:
            return []
        incoming = grad if grad is None or grad.shape == output.shape else _laid_out_as(output, grad)
        found = torch.autograd.grad(output, inputs, incoming, retain_graph=keep, allow_unused=True)
        return [each for each in found if each is not None]

    def train() -> list[Tensor]:
        output = _as_list(function(*arguments))[0]
        return [output.detach(), *gradients(output, keep=False)]

    if which == "train":
        return train
    kept = _as_list(function(*arguments))[0]
    return lambda: gradients(kept, keep=True)


def make_changing_call(
    function: Function, arguments: Sequence[Any], which: Pass, grad: Tensor | None, changing: Sequence[int]
) -> Call:
    """As `make_call`. Each call but the first loses up to a fiftieth of the rows of the `changing` arguments."""
    if not changing:
        return make_call(function, arguments, which, grad)
    rows = len(arguments[changing[0]])
    sizes = _SIZES_WITH_MEMORY if which == "backward" or _is_in_place(function) else _SIZES
    cuts = [size * _CUT_STEP % min(2 + rows // 50, max(1, rows)) for size in range(sizes)]
    calls = {
        cut: make_call(function, _without_rows(arguments, changing, cut), which, grad) for cut in dict.fromkeys(cuts)
    }
    turns = itertools.cycle(calls.values())
    return lambda: next(turns)()


def _is_in_place(function: Function) -> bool:
    return getattr(function, "__name__", "").endswith("_")


def _laid_out_as(output: Tensor, grad: Tensor) -> Tensor:
    """The gradient's leading numbers, for an output with fewer rows or with its axes in another order."""
    return grad.as_strided(output.shape, torch.empty_like(output, device="meta").stride())


def _without_rows(arguments: Sequence[Any], changing: Sequence[int], cut: int) -> list[Any]:
    return [each[: len(each) - cut] if at in changing else each for at, each in enumerate(arguments)]


def reference_results(function: Function, arguments: Sequence[Any], which: Pass, grad: Tensor | None) -> list[Tensor]:
    with backend("reference"):
        return make_call(function, arguments, which, grad)()


def is_float(argument: Any) -> bool:
    return isinstance(argument, Tensor) and argument.is_floating_point()


def _as_list(result: Any) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)
