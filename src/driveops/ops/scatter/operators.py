"""The operators that reduce along any axis.

`groups` says which elements belong together, in one of three forms: an ``"index"`` for each, a ``"sorted index"``, or
the ``"starts"`` of consecutive segments, which are `size` + 1 along `dim`. A vector lies along `dim`. Anything else
lines up with the first axes of `src`, to which it broadcasts; starts have no axis after `dim`.
"""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks, symbols
from driveops.core.backends import Backends
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.reduction.op import check_memory
from driveops.ops.scatter import plan, reference
from driveops.ops.scatter.axes import EXTREMES, FORMS, REDUCTIONS, resized, without_repeats

NUMBERS = (*checks.FLOATS, *checks.INTEGERS)


def check_groups(src: Tensor, groups: Tensor, form: str, dim: int) -> None:
    """All but the number of starts."""
    checks.one_of("form", form, FORMS)
    name = "starts" if form == "starts" else "index"
    checks.dtype("src", src, NUMBERS)
    checks.dtype(name, groups, checks.INTEGERS)
    checks.same_device("src", src, **{name: groups})
    if not 0 <= dim < src.dim():
        raise ValueError(f"dim must be an axis of src, which has shape {tuple(src.shape)}; got {dim}")
    if not _lines_up(src, groups, form, dim):
        length = "S + 1" if form == "starts" else src.shape[dim]
        raise ValueError(
            f"{name} must have shape ({length},), or broadcast to the first axes of src, {tuple(src.shape)}, "
            f"with {length} along axis {dim}; got {tuple(groups.shape)}"
        )


def _lines_up(src: Tensor, groups: Tensor, form: str, dim: int) -> bool:
    if groups.dim() == 1:
        return form == "starts" or symbols.holds(groups.shape[0] == src.shape[dim])
    if not dim < groups.dim() <= (dim + 1 if form == "starts" else src.dim()):
        return False
    for axis, length in enumerate(groups.shape):
        is_free = form == "starts" if axis == dim else symbols.surely(length == 1)
        if not (is_free or symbols.holds(length == src.shape[axis])):
            return False
    return True


def _check(src: Tensor, groups: Tensor, form: str, dim: int, size: int) -> tuple[int, ...]:
    """Returns the shape of a result with one element for each group."""
    check_groups(src, groups, form, dim)
    checks.size("size", size)
    if form == "starts" and not symbols.holds(groups.shape[-1] == size + 1):
        raise ValueError(f"starts must have size + 1 = {size + 1} along its last axis, got {tuple(groups.shape)}")
    shape = resized(tuple(src.shape), dim, size)
    check_memory(math.prod(shape), src.dtype)
    check_memory(size, torch.int64)  # Each group has a list of members, however narrow.
    return shape


def _infer(
    src: Tensor, groups: Tensor, form: str, dim: int, size: int, reduce: str, finds_winners: bool, from_limit: bool
) -> tuple[Tensor, Tensor]:
    shape = _check(src, groups, form, dim, size)
    checks.one_of("reduce", reduce, EXTREMES if finds_winners or from_limit else REDUCTIONS)
    if finds_winners:
        check_memory(math.prod(shape), torch.int64)
    return src.new_empty(shape), src.new_empty(shape if finds_winners else 0, dtype=torch.int64)


def _infer_softmax(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    checks.dtype("src", src, checks.FLOATS)
    _check(src, index, "index", dim, size)
    return src.new_empty(src.shape)


def validate_groups(src: Tensor, groups: Tensor, form: str, dim: int, size: int, *_: Any) -> None:
    if groups.is_cuda or groups.numel() == 0:  # Reading a GPU's values would stall its stream.
        return
    groups = without_repeats(groups, dim)
    name = "starts" if form == "starts" else "index"
    if form == "starts":
        for extreme in map(int, groups.aminmax()):
            if not 0 <= extreme <= src.shape[dim]:
                raise ValueError(f"starts must be from 0 to {src.shape[dim]}, got {extreme}")
    else:
        checks.index_within("index", groups, size)
    axis = 0 if groups.dim() == 1 else dim
    if form != "index" and groups.shape[axis] > 1:
        step = int(groups.diff(dim=axis).min())
        if step < 0:
            raise ValueError(f"{name} must be sorted in rising order, got a step of {step}")


_BACKENDS = Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx")

# The second output holds the place along `dim` of each extreme if it `finds_winners`, and is otherwise empty.
# With `from_limit` an extreme starts at the dtype's finite limit and at the place after the last, and only what beats
# it replaces it. So NaN never wins.
ALONG_AXIS = Operator(
    "reduce_along_axis(Tensor src, Tensor groups, str form, int dim, SymInt size, str reduce, bool finds_winners, "
    "bool from_limit) -> (Tensor, Tensor)",
    backends=_BACKENDS,
    infer=_infer,
    reference=reference.reduce_along_axis,
    plan=plan.reduce_along_axis,
    validate=validate_groups,
)
define_backward(ALONG_AXIS, "src", outputs=("output", "winners"), saved=("winners",))
SOFTMAX = Operator(
    "scatter_softmax(Tensor src, Tensor index, int dim, SymInt size) -> Tensor",
    backends=_BACKENDS,
    infer=_infer_softmax,
    reference=reference.scatter_softmax,
    plan=plan.scatter_softmax,
    validate=lambda src, index, dim, size: validate_groups(src, index, "index", dim, size),
)
define_backward(SOFTMAX, "src", saved=("output",))
