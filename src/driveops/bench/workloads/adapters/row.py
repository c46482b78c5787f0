"""What the adapters' rows are made with."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from driveops.bench.workload import Function, Peer, Workload, plain
from driveops.core import memory


def row(
    name: str,
    case: str,
    make: Callable[[], tuple[Any, ...]],
    adapter: Function,
    native: Function,
    *peers: Peer,
    backward: Function | None = None,
    trains: bool = False,
    checked: bool = True,
    **options: Any,
) -> Workload:
    """One entry point's workload.

    Args:
        make: Returns the arguments of `adapter`, and then those of `native` if it takes others.
        backward: For an extension, whose library wraps it in an autograd function. It takes the incoming gradient and
            the arguments, and returns the gradients of the leading ones.
        checked: Whether the native result is the same, and in the same order.
    """
    count = len(inspect.signature(adapter).parameters)
    function = adapter if backward is None else _wrapped(adapter, backward)

    def ours(*arguments: Any) -> Any:
        return function(*arguments[:count])

    def theirs(*arguments: Any) -> Any:
        return native(*(arguments[count:] or arguments))

    def bytes_read(*arguments: Any) -> int:
        return sum(each.nbytes for each in arguments[:count] if isinstance(each, Tensor))

    ours.__name__ = name
    all_peers = (plain("native", theirs, checked=checked, yardstick=True), *peers)
    passes: Any = ("forward", "train") if trains or backward else ("forward",)
    return Workload(ours, f"adapter, {case}", make, all_peers, passes, bytes_read=bytes_read, **options)


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """An output, which is made within the timed call as the native one is, and on the same kind of pages."""
    output = like.new_empty(shape, dtype=dtype)
    return memory.prefer_huge_pages(output) if output.is_cpu else output


def zeros(like: Tensor, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """For an entry point that needs its output zeroed. That counts as its time."""
    return empty(like, like.shape if shape is None else shape, dtype).zero_()


def _wrapped(forward: Function, backward: Function) -> Function:
    class Wrapper(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            ctx.arguments = arguments
            return forward(*arguments)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
            found = backward(grads[0], *ctx.arguments)
            return (*found, *[None] * (len(ctx.arguments) - len(found)))

    def call(*arguments: Any) -> Any:
        is_trained = any(isinstance(each, Tensor) and each.requires_grad for each in arguments)
        return Wrapper.apply(*arguments) if is_trained else forward(*arguments)

    return call
