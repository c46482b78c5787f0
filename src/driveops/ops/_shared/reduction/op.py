import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.reduction import plan, reference
from driveops.ops._shared.reduction.plan import REDUCTIONS


def check_groups(src: Tensor, index: Tensor) -> None:
    if src.dim() == 0:
        raise ValueError("src must have shape (N, …), got ()")
    checks.dtype("src", src, checks.FLOATS)
    checks.dtype("index", index, checks.INTEGERS)
    checks.rank("index", index, 1, "(N,)")
    checks.shape("index", index, (src.shape[0],), "(N,)")
    checks.same_device("src", src, index=index)


def _infer(src: Tensor, index: Tensor, size: int, reduce: str | None = None) -> Tensor:
    check_groups(src, index)
    if reduce is not None:
        checks.one_of("reduce", reduce, REDUCTIONS)
    shape = (size, *src.shape[1:])
    dtype = torch.int64 if reduce is None else src.dtype
    checks.size("size", size)
    checks.fits_memory("size, or the largest index,", math.prod(shape) * dtype.itemsize)
    checks.fits_memory("size, or the largest index,", 8 * size)  # Each group has a list of rows, however narrow.
    return src.new_empty(shape, dtype=dtype)


def _validate(src: Tensor, index: Tensor, size: int, *_: Any) -> None:
    checks.index_within("index", index, size)


REDUCE = Operator(
    "scatter_reduce(Tensor src, Tensor index, SymInt size, str reduce) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=_infer,
    reference=reference.scatter_reduce,
    plan=plan.scatter_reduce,
    validate=_validate,
)
define_backward(REDUCE, "src")
ARGMAX = Operator(
    "scatter_argmax(Tensor src, Tensor index, SymInt size) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=_infer,
    reference=reference.scatter_argmax,
    validate=_validate,
    differentiable=False,
)
