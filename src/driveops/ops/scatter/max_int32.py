"""The maxima of rows with int32 winners, by mx_driving's rules. Only the CPU has a kernel.

NaN wins, and −inf does not. Where no row wins, the value is 0 and the winner is the number of rows.
"""

import math

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops._shared.reduction.op import check_groups, check_size, validate_index
from driveops.ops.scatter import op, reference


def scatter_max_int32(src: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """From (N, …) `src` and its (N,) `index`, as `scatter_max` takes them, to (size, …) values and winners."""
    if not (is_plain_cpu_call(src, index) and src.is_floating_point()):
        return _without_infinities(*op.scatter_max(src, index), rows=src.shape[0])
    _, size = op.axis_and_size(src, index, dim=0, size=None)
    values, winners = _MAXIMA.call(src, index, size)
    # The backward pass reads the winners, and the caller is free to overwrite what it gets.
    return values, winners.clone() if values.requires_grad else winners


def _without_infinities(values: Tensor, winners: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    wins = (winners >= 0) & (values != -math.inf)
    return values.where(wins, 0), winners.where(wins, rows).int()


def _infer(src: Tensor, index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    check_groups(src, index)
    check_size(src, size, torch.promote_types(src.dtype, torch.float32))
    checks.integer("the number of rows of src", src.shape[0], minimum=0)
    shape = (size, *src.shape[1:])
    return src.new_empty(shape), src.new_empty(shape, dtype=torch.int32)


def _reference(src: Tensor, index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    found = reference.reduce_along_axis(src, index, "index", 0, size, "max", finds_winners=True, from_limit=False)
    return _without_infinities(*found, rows=src.shape[0])


_MAXIMA = Operator(
    "scatter_max_int32(Tensor src, Tensor index, SymInt size) -> (Tensor, Tensor)",
    backends=Backends(__package__, cpu="cpu"),
    infer=_infer,
    reference=_reference,
    validate=validate_index,
)
define_backward(_MAXIMA, "src", outputs=("output", "winners"), saved=("winners",))
