import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.plan import Plan
from driveops.core.platform import Platform
from driveops.ops.scatter import reference
from driveops.ops.scatter.plan import REDUCTIONS, plan_groups


def scatter_add(src: Tensor, index: Tensor, size: int | None = None) -> Tensor:
    """Sums the rows of `src` that have the same index. Autocast casts nothing.

    Args:
        src: (N, …).
        index: (N,) integers below `size`. A row whose index is −1 is skipped.
        size: The result's length; by default the largest index plus one, which a GPU has to wait for.

    Returns:
        (size, …), with zeros where no row arrives.
    """
    return REDUCE.call(src, index, _size(src, index, size), "sum")


def scatter_mean(src: Tensor, index: Tensor, size: int | None = None) -> Tensor:
    """As `scatter_add`, divided by the number of rows that arrive."""
    return REDUCE.call(src, index, _size(src, index, size), "mean")


def scatter_max(src: Tensor, index: Tensor, size: int | None = None) -> tuple[Tensor, Tensor]:
    """As `scatter_add`, with each element's maximum.

    Returns:
        The values, and as int64 the first row that holds each, which gets all of its gradient. NaN counts as the
        largest value. Where no row arrives they are 0 and −1.
    """
    size = _size(src, index, size)
    return REDUCE.call(src, index, size, "max"), _ARGMAX.call(src, index, size)


def _size(src: Tensor, index: Tensor, size: int | None) -> int:
    checks.tensors(src=src, index=index)
    if size is not None:
        return checks.integer("size", size, minimum=0)
    _check(src, index)
    largest = torch.nn.functional.pad(index, (1, 0), value=-1).max()
    # A trace shows a size as a tensor. No memory holds 2⁶² rows, and one more than that still fits 64 bits.
    return largest + 1 if torch.jit.is_tracing() else largest.long().clamp(max=2**62).item() + 1  # type: ignore[return-value]


def _check(src: Tensor, index: Tensor) -> None:
    if src.dim() == 0:
        raise ValueError("src must have shape (N, …), got ()")
    checks.dtype("src", src, checks.FLOATS)
    checks.dtype("index", index, checks.INTEGERS)
    checks.rank("index", index, 1, "(N,)")
    checks.shape("index", index, (src.shape[0],), "(N,)")
    checks.same_device("src", src, index=index)


def _infer(src: Tensor, index: Tensor, size: int, reduce: str | None = None) -> Tensor:
    _check(src, index)
    if reduce is not None:
        checks.one_of("reduce", reduce, REDUCTIONS)
    shape, dtype = (size, *src.shape[1:]), torch.int64 if reduce is None else src.dtype
    checks.size("size", size)
    checks.fits_memory("size, or the largest index,", math.prod(shape) * dtype.itemsize)
    checks.fits_memory("size, or the largest index,", 8 * size)  # Each group has a list of rows, however narrow.
    return src.new_empty(shape, dtype=dtype)


def _validate(src: Tensor, index: Tensor, size: int, *_: Any) -> None:
    checks.index_within("index", index, size)


def _plan(platform: Platform, src: Tensor, index: Tensor, size: int, *_: Any) -> Plan:
    return plan_groups(src.shape, size, platform)


REDUCE = Operator(
    "scatter_reduce(Tensor src, Tensor index, SymInt size, str reduce) -> Tensor",
    package=__package__,
    infer=_infer,
    reference=reference.scatter_reduce,
    plan=_plan,
    validate=_validate,
)
define_backward(REDUCE, "src")
_ARGMAX = Operator(
    "scatter_argmax(Tensor src, Tensor index, SymInt size) -> Tensor",
    package=__package__,
    infer=_infer,
    reference=reference.scatter_argmax,
    validate=_validate,
    differentiable=False,
)
