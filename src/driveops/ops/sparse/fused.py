"""A convolution that also adds a residual and applies a ReLU, before its sums leave the kernel."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import is_on_gpu
from driveops.core.operator import Operator
from driveops.core.tensors import autocast
from driveops.core.torch_private import inlined_or_untraced
from driveops.ops.sparse import op, reference
from driveops.ops.sparse.ordering import Ordering, check, find


@inlined_or_untraced
def convolve_fused(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    residual: Tensor | None,
    relu: bool,
    ordering: Ordering | None = None,
) -> Tensor:
    """``relu(op.convolve(features, weight, bias, table) + residual)``, with a half type rounded only once.

    It is meant for inference: its gradient is the reference's. Under autocast `residual` takes the autocast dtype too.

    Args:
        weight: (K, C, Cout).
        table: (M, K). Nobody may write to it.
        residual: (M, Cout), of the features' dtype.
        relu: Whether negative results become 0. NaN stays.
        ordering: That of `table`, if the caller has it. Otherwise a GPU finds it as `op.convolve` does.
    """
    if ordering is None and is_on_gpu(features):
        ordering = find(table, features.shape[0], trains=False)
    order = None if ordering is None else ordering.order
    return FUSED_CONVOLUTION.call(features, weight, bias, table, order, residual, bool(relu))


def _infer(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    order: Tensor | None,
    residual: Tensor | None,
    relu: bool,
) -> Tensor:
    output = op.CONVOLUTION.infer(features, weight, bias, table)
    if order is not None:
        check(features, table, Ordering(order))
    if residual is not None:
        checks.shape("residual", residual, output.shape, "(M, Cout)")
        checks.dtype("residual", residual, (features.dtype,))
        checks.same_device("features", features, residual=residual)
    return output


def _autocast(dtype: torch.dtype, *arguments: Any) -> tuple[Any, ...]:
    *tensors, relu = arguments
    return *[autocast(tensor, dtype) for tensor in tensors], relu


FUSED_CONVOLUTION = Operator(
    "sparse_fused_conv(Tensor features, Tensor weight, Tensor? bias, Tensor table, "
    "Tensor? order, Tensor? residual, bool relu) -> Tensor",
    infer=_infer,
    reference=reference.sparse_fused_conv,
    autocast=_autocast,
)
