"""Dense tensors for kernels to write, in the place of outputs of any layout. None, an unwanted output, stays None."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor


@contextlib.contextmanager
def filling(
    output: Tensor | None, layout: torch.memory_format = torch.contiguous_format, dtype: torch.dtype | None = None
) -> Iterator[Tensor | None]:
    if output is None or (output.is_contiguous(memory_format=layout) and dtype in (None, output.dtype)):
        yield output
    else:
        staged = torch.empty_like(output, dtype=dtype, memory_format=layout)
        yield staged
        output.copy_(staged)


@contextlib.contextmanager
def summing(output: Tensor | None, layout: torch.memory_format = torch.contiguous_format) -> Iterator[Tensor | None]:
    """f32 zeros, for atomic additions."""
    with filling(output, layout, torch.float32) as sums:
        yield None if sums is None else sums.zero_()
