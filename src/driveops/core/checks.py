"""Argument checks. Each error names the argument, what came and what was expected."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from driveops.core import memory_limit, symbols
from driveops.core.symbols import holds
from driveops.core.torch_private import inlined_or_untraced

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INTEGERS = (torch.int64, torch.int32)

# Kernels multiply sizes, strides and paddings with each other in 64 bits; this bound keeps that from wrapping.
LARGEST_INT = 2**31 - 1

_SHORT_INDEX = 64  # Python looks through so many entries in less time than torch takes to start.

IntOrInts = int | Sequence[int]


def tensors(**named: object) -> None:
    # Dynamo traces no sparse tensor, and refuses to read a layout within a backward function.
    reads_layout = not is_dynamo_compiling()
    for name, value in named.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
        if value.is_nested or (reads_layout and value.layout is not torch.strided):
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
    # Comparing whole shapes is quicker, and safe for a tensor that is no tracer's.
    if type(tensor) is Tensor and not torch.compiler.is_compiling() and tensor.shape == expected:
        return
    if not symbols.shapes_agree(tensor.shape, expected):
        raise ValueError(f"{name} must have shape {layout} = {expected}, got {tuple(tensor.shape)}")


def same_device(first_name: str, first: Tensor, **others: Tensor | None) -> None:
    device = first.device
    for name, tensor in others.items():
        if tensor is not None and tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device} but {first_name} is on {device}; expected one device")


def fits_memory(cause: str, size: int) -> None:
    """For a result whose size a number decides, and not only the size of an input."""
    # A tracer's sizes are symbols. The operators check again when they run.
    if is_dynamo_compiling() or type(size) is not int:
        return
    if size > memory_limit.in_gib() * 2**30:
        raise ValueError(
            f"{cause} asks for {size / 2**30:,.1f} GiB; expected at most {memory_limit.in_gib():g} GiB, "
            "which driveops.set_memory_limit changes"
        )


def one_of(name: str, value: object, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, got {value!r}")


@inlined_or_untraced
def integer(name: str, value: Any, minimum: int, maximum: int = LARGEST_INT) -> int:
    if type(value) is int and not is_dynamo_compiling() and minimum <= value <= maximum:
        return value
    if type(value) is not int:
        value = _one_number(name, value)
        if isinstance(value, bool) or not isinstance(value, (numbers.Integral, torch.SymInt)):
            raise TypeError(f"{name} must be an integer, got {value!r}")
        value = value if isinstance(value, (int, torch.SymInt)) else int(value)
    if not (holds(minimum <= value) and holds(value <= maximum)):
        raise ValueError(f"{name} must be from {minimum} to {maximum}, got {value}")
    return value


def size(name: str, value: int) -> None:
    """For an operator's argument that is the length of an axis. Memory limits it, and not `LARGEST_INT`."""
    if not holds(value >= 0):
        raise ValueError(f"{name} must not be negative, got {value}")


@inlined_or_untraced
def number(name: str, value: Any, minimum: float, maximum: float = math.inf) -> float:
    value = _real(name, value, "be a number")
    if is_dynamo_compiling() or type(value) is not float:
        return value  # Looking at a symbol would fix its value. The operators check again when they run.
    if not minimum <= value <= maximum:
        expected = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise ValueError(f"{name} must be {expected}, got {value}")
    return value


def index_within(name: str, index: Tensor, size: int) -> None:
    # Reading a GPU's indices would stall its stream. There, one that is out of range is skipped.
    if not index.is_cuda and index.numel():
        for extreme in _extremes(index):
            if not -1 <= extreme < size:
                raise ValueError(f"{name} must be from 0 to {size - 1}, or −1 for a row to skip; got {extreme}")


def _extremes(index: Tensor) -> tuple[int, int]:
    if index.numel() > _SHORT_INDEX:
        lowest, highest = index.aminmax()
        return int(lowest), int(highest)
    values = index.tolist() if index.dim() == 1 else index.flatten().tolist()
    return min(values), max(values)


@inlined_or_untraced
def integers(name: str, values: IntOrInts, count: int, minimum: int) -> tuple[int, ...]:
    """`count` integers, from that many or from one that stands for all."""
    if type(values) is int:
        return (integer(name, values, minimum),) * count
    if type(values) is tuple and len(values) == count and not is_dynamo_compiling():
        for value in values:
            if type(value) is not int or not minimum <= value <= LARGEST_INT:
                break
        else:
            return values
    values = as_python(name, values)
    if not isinstance(values, (tuple, list)):
        return (integer(name, values, minimum),) * count
    if len(values) == 1:
        return (integer(name, values[0], minimum),) * count
    if len(values) != count:
        raise ValueError(f"{name} must be one integer or {count}, got {tuple(values)}")
    return tuple([integer(name, value, minimum) for value in values])


def one_for_each_axis(name: str, values: Sequence[int], axes: int, minimum: int) -> tuple[int, ...]:
    """As `integers`, for an operator whose kernels read the list as it is."""
    if len(values) != axes:
        raise ValueError(f"{name} must hold {axes} integers, got {tuple(values)}")
    return integers(name, values, axes, minimum)


@inlined_or_untraced
def floats(name: str, values: Any, count: int) -> tuple[float, ...]:
    values = as_python(name, values)
    if not isinstance(values, (tuple, list)):
        raise TypeError(f"{name} must be a sequence of {count} numbers, got {values!r}")
    if len(values) != count:
        raise ValueError(f"{name} must hold {count} numbers, got {len(values)}")
    return tuple([value if type(value) is float else _real(name, value, "hold numbers") for value in values])


@inlined_or_untraced
def as_python(name: str, value: Any) -> Any:
    """A NumPy number, an array or a tensor as Python's numbers. Anything else stays as it is."""
    if type(value) in (int, float, tuple, list) or not hasattr(value, "tolist"):
        return value
    if isinstance(value, Tensor) and torch.jit.is_tracing():
        raise TypeError(f"{name} must be no tensor or traced size under torch.jit.trace, which would make it constant")
    if is_dynamo_compiling():  # It follows `item`, but `tolist` only for integers and not by default.
        tensor = torch.as_tensor(value)
        return tensor.item() if tensor.dim() == 0 else [each.item() for each in tensor]
    return value.tolist()


def _one_number(name: str, value: Any) -> Any:
    """As in torch, a tensor or an array of one element stands for it."""
    converted = as_python(name, value)
    return converted[0] if converted is not value and type(converted) is list and len(converted) == 1 else converted


def _real(name: str, value: Any, expected: str) -> Any:
    if type(value) is float:
        return value
    if type(value) is int and not is_dynamo_compiling():
        return float(value)
    value = _one_number(name, value)
    if isinstance(value, bool) or not isinstance(value, (numbers.Real, torch.SymFloat, torch.SymInt)):
        raise TypeError(f"{name} must {expected}, got {value!r}")
    return value if symbols.is_symbol(value) else float(value)
