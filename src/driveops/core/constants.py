"""Numbers that a CPU kernel only reads."""

from array import array
from collections.abc import Iterable

import torch


class Constants(array):
    """An `array` that nothing changes once it is made, so that a replay may keep it.

    A call that gives a kernel any other `array` is never replayed, since the kernel may report something in it.
    """


def constant_floats(values: Iterable[float], dtype: torch.dtype) -> Constants:
    """In the type that tensors of `dtype` are computed in."""
    return Constants("d" if dtype is torch.float64 else "f", values)
