"""One symbol for a number of rows that is a sum of several, as when the voxels of some scans have been joined.

Inductor cannot compile a backward pass that is given a tensor with such a number of rows, but not the sum's terms.
"""

import torch
from torch import Tensor

from driveops.core import symbols
from driveops.core.data_dependent import DataDependentOperator


def with_one_symbol(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Tensors with equally many rows. They are copied only in a compiled training step, if values decide that."""
    is_training = torch.compiler.is_dynamo_compiling() and torch.is_grad_enabled()
    if not (is_training and symbols.is_unknown(tensors[0].shape[0])) or any(each.requires_grad for each in tensors):
        return tensors
    copies = tuple([_RECOUNT.call(each) for each in tensors])
    for each in copies[1:]:
        torch._check(each.shape[0] == copies[0].shape[0])
    return copies


def _check(rows: Tensor) -> None:
    if rows.dim() == 0:
        raise ValueError("rows must have shape (N, …), got ()")


_RECOUNT = DataDependentOperator(
    "recount_rows(Tensor rows) -> Tensor",
    package=__package__,
    check=_check,
    allocate=lambda total, rows: rows.new_empty((total, *rows.shape[1:])),
    reference=lambda rows: rows.clone(memory_format=torch.contiguous_format),
    feeds_layers=True,
)
