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


def check_memory(elements: int, dtype: torch.dtype) -> None:
    """Of a tensor that grows with the number of groups."""
    checks.fits_memory("size, or the largest index,", elements * dtype.itemsize)


def check_size(src: Tensor, size: int, dtype: torch.dtype) -> None:
    """Of a result with `size` rows like those of `src`."""
    checks.size("size", size)
    check_memory(size * math.prod(src.shape[1:]), dtype)
    check_memory(size, torch.int64)  # Each group has a list of rows, however narrow.


def _infer(src: Tensor, index: Tensor, size: int, reduce: str | None = None) -> Tensor:
    check_groups(src, index)
    if reduce is not None:
        checks.one_of("reduce", reduce, REDUCTIONS)
    dtype = torch.int64 if reduce is None else src.dtype
    check_size(src, size, dtype)
    return src.new_empty((size, *src.shape[1:]), dtype=dtype)


def _infer_listed(
    src: Tensor, index: Tensor, size: int, reduce: str, order: Tensor, starts: Tensor
) -> tuple[Tensor, Tensor]:
    output = _infer(src, index, size, reduce)
    checks.same_device("src", src, order=order, starts=starts)
    checks.dtype("order", order, (torch.int64,))
    checks.shape("order", order, (src.shape[0],), "(N,)")
    checks.dtype("starts", starts, (torch.int64,))
    checks.shape("starts", starts, (size + 1,), "(size + 1,)")
    return output, _infer(src, index, size) if reduce == "max" else order.new_empty(0)


def validate_index(src: Tensor, index: Tensor, size: int, *_: Any) -> None:
    checks.index_within("index", index, size)


REDUCE = Operator(
    "scatter_reduce(Tensor src, Tensor index, SymInt size, str reduce) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
    infer=_infer,
    reference=reference.scatter_reduce,
    plan=plan.scatter_reduce,
    validate=validate_index,
)
define_backward(REDUCE, "src")
ARGMAX = Operator(
    "scatter_argmax(Tensor src, Tensor index, SymInt size) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu"),
    infer=_infer,
    reference=reference.scatter_argmax,
    validate=validate_index,
    differentiable=False,
)
# For GPUs, where a sort costs more than the reduction. It takes the rows sorted by group, as LIST_LINKS gives them.
# For a maximum it returns the winning rows too, and otherwise an empty tensor. So its gradient is one gather.
LISTED = Operator(
    "scatter_listed(Tensor src, Tensor index, SymInt size, str reduce, Tensor order, Tensor starts) "
    "-> (Tensor, Tensor)",
    backends=Backends(__package__, gpu="gpu"),
    infer=_infer_listed,
    reference=reference.scatter_listed,
    plan=plan.scatter_reduce,
    validate=validate_index,
)
define_backward(LISTED, "src", outputs=("output", "winners"), saved=("winners",))
