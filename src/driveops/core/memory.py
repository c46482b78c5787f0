"""Fresh CPU memory that is cheap to touch."""

import ctypes
import functools
import mmap
import sys
from collections.abc import Callable

import torch
from torch import Tensor

from driveops.core import torch_private

LARGE = 4 << 20  # Bytes: two huge pages.
_CPU = torch.device("cpu")


def prefer_huge_pages(tensor: Tensor) -> Tensor:
    """Asks Linux to back a newly allocated, dense CPU tensor with huge pages.

    The first write to each 4 kB page is a fault, and for a streaming kernel the faults cost several times the work.
    """
    size = tensor.nbytes
    if size >= LARGE and sys.platform == "linux":
        start = tensor.data_ptr()
        skip = -start % mmap.PAGESIZE
        _madvise()(start + skip, size - skip, mmap.MADV_HUGEPAGE)  # Only advice: a refusal changes nothing.
    return tensor


def empty(size: int, dtype: torch.dtype) -> Tensor:
    """A flat, uninitialised CPU tensor, whatever torch's default device is."""
    if 0 <= size * dtype.itemsize < LARGE and not torch_private.allocations_are_watched():
        return torch_private.empty_on_cpu((size,), (1,), dtype)
    return prefer_huge_pages(torch.empty(size, dtype=dtype, device=_CPU))


@functools.cache
def _madvise() -> Callable[[int, int, int], int]:
    function = ctypes.CDLL(None).madvise
    function.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return function
