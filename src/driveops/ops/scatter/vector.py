"""The sum of one vector. Its CPU kernel checks the index as it goes, which takes nearly as long in a pass of its own.

It gives the same bits as `ALONG_AXIS`, which serves wherever a call is seen by more than autograd.
"""

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops._shared.reduction.op import check_groups, check_size
from driveops.ops.scatter import reference


def serves(src: Tensor, index: Tensor) -> bool:
    is_vector = src.dim() == 1 and index.dim() == 1 and src.is_floating_point()
    return is_vector and is_plain_cpu_call(src, index)


def _infer(src: Tensor, index: Tensor, size: int) -> Tensor:
    checks.rank("src", src, 1, "(N,)")
    check_groups(src, index)
    check_size(src, size, torch.float64)
    return src.new_empty(size)


def _reference(src: Tensor, index: Tensor, size: int) -> Tensor:
    checks.index_within("index", index, size)
    return reference.reduce_along_axis(src, index, "index", 0, size, "sum", finds_winners=False, from_limit=False)[0]


SUM = Operator(
    "sum_vector(Tensor src, Tensor index, SymInt size) -> Tensor",
    backends=Backends(__package__, cpu="cpu_vector"),
    infer=_infer,
    reference=_reference,
)
define_backward(SUM, "src")
