"""The operators that convolve rows through a neighbour table."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import checks, symbols
from driveops.core.backends import Backends, is_on_gpu
from driveops.core.gradient import define_backward
from driveops.core.operator import Operator
from driveops.core.tensors import autocast, product_dtype
from driveops.core.torch_private import inlined_or_untraced
from driveops.ops._shared.epilogue import Epilogue
from driveops.ops.sparse import maps, ordering, plan, reference
from driveops.ops.sparse.ordering import Ordering


@inlined_or_untraced
def convolve(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    found: Ordering | None = None,
    epilogue: Epilogue | None = None,
) -> Tensor:
    """(M, Cout), from (N, C) features and a (K, C, Cout) weight.

    Args:
        table: (M, K). Nobody may write to it, since a GPU sorts its sites once for all the layers that share it.
        found: That order, if the caller has it.
        epilogue: With one, the gradients come from the reference.
    """
    if found is None and is_on_gpu(features):
        found = ordering.find(table, features.shape[0], trains(features, weight))
    if epilogue is not None and epilogue.fits((table.shape[0], weight.shape[-1]), product_dtype(features)):
        order = None if found is None else found.order
        return FUSED_CONVOLUTION.call(features, weight, bias, table, order, *epilogue)
    if found is None:
        output = CONVOLUTION.call(features, weight, bias, table)
    else:
        output = ORDERED_CONVOLUTION.call(features, weight, bias, table, *found)
    return output if epilogue is None else epilogue.apply(output)


def trains(features: Tensor, weight: Tensor) -> bool:
    """True of a network's first layer too, so that whatever a map needs is made with it."""
    return torch.is_grad_enabled() and (features.requires_grad or weight.requires_grad)


def _infer_convolution(features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor) -> Tensor:
    check_rows_and_table(features, table)
    checks.same_device("features", features, weight=weight, bias=bias)
    checks.rank("weight", weight, 3, "(K, C, Cout)")
    checks.shape("weight", weight, (table.shape[1], features.shape[1], weight.shape[2]), "(kx·ky·kz, C, Cout)")
    checks.dtype("weight", weight, (features.dtype,))
    if bias is not None:
        checks.shape("bias", bias, (weight.shape[2],), "(Cout,)")
        checks.dtype("bias", bias, (features.dtype,))
    return allocate_rows(features, table, weight.shape[2])


def _infer_ordered(features: Tensor, weight: Tensor, bias: Tensor | None, table: Tensor, *rest: Any) -> Tensor:
    output = _infer_convolution(features, weight, bias, table)
    ordering.check(features, table, Ordering(*rest))
    return output


def _infer_fused(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    table: Tensor,
    order: Tensor | None,
    residual: Tensor | None,
    relu: bool,
) -> Tensor:
    output = _infer_convolution(features, weight, bias, table)
    if order is not None:
        ordering.check(features, table, Ordering(order))
    if residual is not None:
        checks.shape("residual", residual, output.shape, "(M, Cout)")
        checks.dtype("residual", residual, (features.dtype,))
        checks.same_device("features", features, residual=residual)
    return output


def allocate_rows(features: Tensor, table: Tensor, channels: int) -> Tensor:
    sites = table.shape[0]
    symbols.expect_many(sites)
    return features.new_empty((sites, channels))


def check_rows_and_table(features: Tensor, table: Tensor) -> None:
    checks.rank("features", features, 2, "(N, C)")
    checks.dtype("features", features, checks.FLOATS)
    maps.check_table(table)
    checks.same_device("features", features, table=table)


def _autocast(dtype: torch.dtype, *arguments: Any) -> tuple[Any, ...]:
    return tuple(autocast(each, dtype) if isinstance(each, Tensor) else each for each in arguments)


CONVOLUTION = Operator(
    "sparse_conv(Tensor features, Tensor weight, Tensor? bias, Tensor table) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
    infer=_infer_convolution,
    reference=reference.sparse_conv,
    plan=plan.sparse_conv,
    autocast=_autocast,
)
define_backward(CONVOLUTION, "features", "weight", "bias")
ORDERED_CONVOLUTION = Operator(
    "sparse_ordered_conv(Tensor features, Tensor weight, Tensor? bias, Tensor table, "
    "Tensor order, Tensor? transposed, Tensor? transposed_order) -> Tensor",
    backends=Backends(__package__, cpu="cpu_ordered", gpu="gpu"),
    infer=_infer_ordered,
    reference=ordering.ignored_by(reference.sparse_conv),
    plan=plan.sparse_conv,
    autocast=_autocast,
)
define_backward(ORDERED_CONVOLUTION, "features", "weight", "bias")
FUSED_CONVOLUTION = Operator(
    "sparse_fused_conv(Tensor features, Tensor weight, Tensor? bias, Tensor table, "
    "Tensor? order, Tensor? residual, bool relu) -> Tensor",
    backends=Backends(__package__, cpu="cpu", gpu="gpu", onnx="onnx"),
    infer=_infer_fused,
    reference=reference.sparse_fused_conv,
    plan=plan.sparse_conv,
    autocast=_autocast,
)
