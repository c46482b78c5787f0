"""Argument checks. Each error names the argument, what came and what was expected."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGERS = (torch.int64, torch.int32)

# Kernels multiply sizes, strides and paddings with each other in 64 bits; this bound keeps that from wrapping.
LARGEST_INT = 2**31 - 1

LARGEST_RESULT = 16 << 30  # Bytes

IntOrInts = int | Sequence[int]


def tensors(**named: object) -> None:
    for name, value in named.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
        if value.layout is not torch.strided or value.is_nested:
            raise TypeError(f"{name} must be a dense tensor, got a nested or sparse one")


def optional_tensors(**named: object) -> None:
    for name, value in named.items():
        if value is not None:
            tensors(**{name: value})


def dtype(name: str, tensor: Tensor, allowed: Sequence[torch.dtype]) -> None:
    if tensor.dtype not in allowed:
        expected = " or ".join(str(each) for each in dict.fromkeys(allowed))
        raise TypeError(f"{name} must have dtype {expected}, got {tensor.dtype}")


def rank(name: str, tensor: Tensor, dimensions: int, layout: str) -> None:
    if tensor.dim() != dimensions:
        raise ValueError(f"{name} must have shape {layout}, got {tuple(tensor.shape)}")


def shape(name: str, tensor: Tensor, expected: tuple[int, ...], layout: str) -> None:
    if tensor.shape != expected:
        raise ValueError(f"{name} must have shape {layout} = {expected}, got {tuple(tensor.shape)}")


def same_device(first_name: str, first: Tensor, **others: Tensor | None) -> None:
    device = first.device
    for name, tensor in others.items():
        if tensor is not None and tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device} but {first_name} is on {device}; expected one device")


def fits_memory(cause: str, size: int) -> None:
    """For a result whose size a number decides, and not only the size of an input."""
    # A tracer's sizes are symbols. The operators check again when they run.
    if not torch.compiler.is_compiling() and type(size) is int and size > LARGEST_RESULT:
        raise ValueError(f"{cause} asks for {size / 2**30:,.1f} GiB; expected at most {LARGEST_RESULT >> 30} GiB")


def one_of(name: str, value: object, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, got {value!r}")


def integer(name: str, value: Any, minimum: int) -> int:
    if type(value) is not int:
        if isinstance(value, bool) or not isinstance(value, (numbers.Integral, torch.SymInt)):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = value if isinstance(value, torch.SymInt) else int(value)
    if not minimum <= value <= LARGEST_INT:
        raise ValueError(f"{name} must be from {minimum} to {LARGEST_INT}, got {value}")
    return value


def number(name: str, value: Any, minimum: float, maximum: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, (numbers.Real, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not minimum <= float(value) <= maximum:
        expected = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be {expected}, got {value}")
    return float(value)


def index_within(name: str, index: Tensor, size: int) -> None:
    # Reading a GPU's indices would stall its stream. There, one that is out of range is skipped.
    if not index.is_cuda and index.numel():
        for extreme in map(int, index.aminmax()):
            if not -1 <= extreme < size:
                raise ValueError(f"{name} must be from 0 to {size - 1}, or −1 for a row to skip; got {extreme}")


def integers(name: str, values: IntOrInts, count: int, minimum: int) -> tuple[int, ...]:
    """`count` integers, from that many or from one that stands for all."""
    if type(values) is int and minimum <= values <= LARGEST_INT:
        return (values,) * count
    if not isinstance(values, (tuple, list)):
        return (integer(name, values, minimum),) * count
    if len(values) == 1:
        return (integer(name, values[0], minimum),) * count
    if len(values) != count:
        raise ValueError(f"{name} must be one integer or {count}, got {tuple(values)}")
    return tuple([integer(name, value, minimum) for value in values])


def floats(name: str, values: Any, count: int) -> tuple[float, ...]:
    """`count` numbers from a sequence, an array or a tensor."""
    if not isinstance(values, (tuple, list)) and hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, (tuple, list)):
        raise TypeError(f"{name} must be a sequence of {count} numbers, got {values!r}")
    if len(values) != count:
        raise ValueError(f"{name} must hold {count} numbers, got {len(values)}")
    for value in values:
        if type(value) is not float and type(value) is not int and not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must hold numbers, got {value!r}")
    return tuple(map(float, values))
