from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, symbols
from driveops.core.catalogue import publish
from driveops.core.results import result
from driveops.ops.scatter import vector
from driveops.ops.scatter.axes import REDUCTIONS, without_repeats
from driveops.ops.scatter.operators import ALONG_AXIS, SOFTMAX, check_groups


@result
class Maxima(NamedTuple):
    """From `scatter_max`."""

    values: Tensor
    indices: Tensor


@result
class Minima(NamedTuple):
    """From `scatter_min`."""

    values: Tensor
    indices: Tensor


def scatter_add(src: Tensor, index: Tensor, size: int | None = None, *, dim: int = 0) -> Tensor:
    """Sums the elements of `src` that have the same index along `dim`. Autocast casts nothing.

    Args:
        src: (…, N, …) floats, int32 or int64, with N along `dim`.
        index: Integers below `size`: (N,), or lined up with the first axes of `src`, to which it broadcasts. So each
            element may have its own. One whose index is −1 is skipped.
        size: The result's length along `dim`; by default the largest index plus one, which a GPU has to wait for.

    Returns:
        (…, size, …), with zeros where nothing arrives.
    """
    return scatter_reduce(src, index, size, "sum", dim=dim)


def scatter_mean(src: Tensor, index: Tensor, size: int | None = None, *, dim: int = 0) -> Tensor:
    """As `scatter_add`, divided by the number of elements that arrive. A mean of integers is rounded down."""
    return scatter_reduce(src, index, size, "mean", dim=dim)


def scatter_max(src: Tensor, index: Tensor, size: int | None = None, *, dim: int = 0) -> Maxima:
    """As `scatter_add`, with each element's maximum.

    Returns:
        The values, and as int64 the first place along `dim` that holds each, which gets all of its gradient. NaN wins
        over every number. Where nothing arrives they are 0 and −1.
    """
    return Maxima(*_extremes(src, index, size, dim, "max"))


def scatter_min(src: Tensor, index: Tensor, size: int | None = None, *, dim: int = 0) -> Minima:
    """As `scatter_max`, with the minimum. NaN wins here too."""
    return Minima(*_extremes(src, index, size, dim, "min"))


def scatter_reduce(
    src: Tensor, index: Tensor, size: int | None = None, reduce: str = "sum", *, dim: int = 0, is_sorted: bool = False
) -> Tensor:
    """As `scatter_add` and its kin, with values alone.

    Args:
        reduce: ``"sum"``, ``"mean"``, ``"min"``, ``"max"`` or ``"prod"``. The product of nothing is 1.
        is_sorted: A promise that the index never falls along `dim`, which spares a GPU its sort. A CPU checks it.
    """
    checks.one_of("reduce", reduce, REDUCTIONS)
    dim, size = axis_and_size(src, index, dim, size)
    return reduce_groups(src, index, "sorted index" if is_sorted else "index", dim, size, reduce)[0]


def segment_reduce(src: Tensor, starts: Tensor, reduce: str = "sum", *, dim: int = 0) -> Tensor:
    """As `scatter_reduce`, for consecutive segments. Segment s runs from ``starts[s]`` up to ``starts[s + 1]``.

    Args:
        src: (…, N, …), with N along `dim`. What lies outside the segments is skipped.
        starts: (S + 1,) integers from 0 to N that never fall; or (…, S + 1), with axes that broadcast to those of `src`
            before `dim`.

    Returns:
        (…, S, …).
    """
    checks.tensors(src=src, starts=starts)
    checks.one_of("reduce", reduce, REDUCTIONS)
    if starts.dim() == 0 or not symbols.holds(starts.shape[-1] > 0):
        raise ValueError(f"starts must have shape (S + 1,) or (…, S + 1), got {tuple(starts.shape)}")
    return reduce_groups(src, starts, "starts", axis_of(src, dim), starts.shape[-1] - 1, reduce)[0]


def scatter_softmax(src: Tensor, index: Tensor, size: int | None = None, *, dim: int = 0) -> Tensor:
    """The softmax among the floats that have the same index, which is as for `scatter_add`.

    Returns:
        The shape of `src`, with 0 for an element that is skipped.
    """
    return SOFTMAX.call(src, index, *axis_and_size(src, index, dim, size))


def axis_of(src: Tensor, dim: int) -> int:
    """Counted from 0."""
    if src.dim() == 0:
        raise ValueError("src must have shape (…, N, …), got ()")
    (dim,) = symbols.fixed((checks.integer("dim", dim, -src.dim(), src.dim() - 1),))
    return dim % src.dim()


def axis_and_size(src: Tensor, index: Tensor, dim: int, size: int | None) -> tuple[int, int]:
    checks.tensors(src=src, index=index)
    dim = axis_of(src, dim)
    if size is not None:
        return dim, checks.integer("size", size, minimum=0)
    check_groups(src, index, "index", dim)
    if torch.jit.is_tracing():  # A trace shows a size as a tensor.
        return dim, _largest(index) + 1  # type: ignore[return-value]
    if torch.compiler.is_compiling() or index.numel() == 0:
        largest = _largest(index)
    else:
        largest = without_repeats(index, dim).max()
    # No memory holds 2⁶² rows, and one more than that still fits 64 bits.
    return dim, largest.long().clamp(-1, 2**62).item() + 1  # type: ignore[return-value]


def _largest(index: Tensor) -> Tensor:
    """−1 for no elements."""
    return torch.nn.functional.pad(index.flatten(), (1, 0), value=-1).max()


def reduce_groups(
    src: Tensor,
    groups: Tensor,
    form: str,
    dim: int,
    size: int,
    reduce: str,
    finds_winners: bool = False,
    from_limit: bool = False,
) -> tuple[Tensor, Tensor]:
    """`ALONG_AXIS`. In training it always finds the winners of extremes, which spares the backward pass a search."""
    if reduce == "sum" and form == "index" and vector.serves(src, groups):
        return vector.SUM.call(src, groups, size), groups.new_empty(0, dtype=torch.int64)
    is_trained = reduce in ("min", "max") and src.requires_grad and torch.is_grad_enabled()
    finds_winners = finds_winners or (is_trained and not torch.jit.is_tracing())
    values, winners = ALONG_AXIS.call(src, groups, form, dim, size, reduce, finds_winners, from_limit)
    return values, winners


def _extremes(src: Tensor, index: Tensor, size: int | None, dim: int, reduce: str) -> tuple[Tensor, Tensor]:
    dim, size = axis_and_size(src, index, dim, size)
    values, winners = reduce_groups(src, index, "index", dim, size, reduce, finds_winners=True)
    # The backward pass reads the winners, and the caller is free to overwrite what it gets.
    return values, winners.clone() if values.requires_grad else winners


publish(scatter_add, scatter_mean, scatter_max, scatter_min, scatter_reduce, segment_reduce, main=ALONG_AXIS)
publish(scatter_softmax, main=SOFTMAX)
