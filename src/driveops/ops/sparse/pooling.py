"""Pooling rows through a neighbour table."""

from torch import Tensor

from driveops.core import replay
from driveops.core.backends import Backends
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.tensors import compute_dtype
from driveops.core.torch_private import inlined_or_untraced
from driveops.ops._shared.links.op import SUM_LINKS
from driveops.ops.sparse import plan, reference
from driveops.ops.sparse.convolution import allocate_rows, check_rows_and_table


@inlined_or_untraced
def average(features: Tensor, table: Tensor) -> Tensor:
    """(M, C): the mean of the rows of (N, C) `features` that (M, K) `table` names."""
    return replay.run_operators(_sum_fractions, features, table)


def _sum_fractions(features: Tensor, table: Tensor) -> Tensor:
    """Each term is divided before the sum is rounded, which in a half type could overflow."""
    counts = (table >= 0).sum(dim=1, keepdim=True, dtype=compute_dtype(features.dtype))
    weights = counts.reciprocal().expand_as(table).flatten()
    targets = order = starts = None
    return SUM_LINKS.call(features, weights, table.flatten(), targets, order, starts, table.shape[0])


def _infer_pooling(features: Tensor, table: Tensor) -> Tensor:
    check_rows_and_table(features, table)
    return allocate_rows(features, table, features.shape[1])


POOLING = Operator(
    "sparse_max_pool(Tensor features, Tensor table) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu_pool", onnx="onnx"),
    infer=_infer_pooling,
    reference=reference.sparse_max_pool,
    plan=plan.sparse_max_pool,
)
define_backward(POOLING, "features")
