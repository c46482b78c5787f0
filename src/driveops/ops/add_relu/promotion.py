"""torch's type promotion, for kernels that widen half types as they load."""

from collections.abc import Callable

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype


def run_promoted(kernel: Callable[[Tensor, Tensor, Tensor], None], output: Tensor, x: Tensor, y: Tensor) -> None:
    if x.dtype is y.dtype is output.dtype:
        kernel(output, x, y)
        return
    dtype = torch.result_type(x, y)
    # Any promotion that a load does not do takes a copy.
    x, y = (operand if compute_dtype(operand.dtype) is dtype else operand.to(dtype) for operand in (x, y))
    result = output if dtype is output.dtype else torch.empty_like(output, dtype=dtype)
    kernel(result, x, y)
    if result is not output:  # In place, into the narrower type.
        output.copy_(result)
