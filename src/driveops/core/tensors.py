"""Rules about dtypes, memory formats and results that all operators follow."""

from typing import TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import _register_namedtuple

from driveops.core.symbols import surely

Kind = TypeVar("Kind", bound=type)


def savable_result(kind: Kind) -> Kind:
    """Lets `torch.export.save` store a program that takes or returns this named tuple, under its present name."""
    _register_namedtuple(kind, serialized_type_name=f"driveops.{kind.__name__}")
    torch.serialization.add_safe_globals([kind])
    return kind


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half types are stored as half and computed in f32."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def widest_dtype(device: torch.device) -> torch.dtype:
    """Apple's GPUs have no f64."""
    return torch.float32 if device.type == "mps" else torch.float64


def is_channels_last(image: Tensor) -> bool:
    """Whether channels are the innermost axis of an (N, C, H, W) tensor, sliced or not."""
    _, channel_stride, _, column_stride = image.stride()
    return surely(channel_stride > 0) and surely(channel_stride < column_stride)


def empty_image(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    """An uninitialised (N, C, H, W) tensor with the dtype, device and memory format of `like`."""
    if not is_channels_last(like):
        return like.new_empty(shape)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def dense_image(image: Tensor, channels_last: bool) -> Tensor:
    return image.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)


def merged_axes(*tensors: Tensor) -> list[tuple[int, ...]]:
    """The axes of tensors of one shape, each as its size and then every tensor's stride.

    The first tensor's innermost axis comes first. Axes of size 1 go, and neighbours are joined where all allow it.
    """
    axes = zip(tensors[0].shape, *(tensor.stride() for tensor in tensors), strict=True)
    merged: list[tuple[int, ...]] = []
    for size, *strides in sorted((axis for axis in axes if axis[0] > 1), key=lambda axis: axis[1]):
        if merged and strides == [merged[-1][0] * inner for inner in merged[-1][1:]]:
            merged[-1] = (merged[-1][0] * size, *merged[-1][1:])
        else:
            merged.append((size, *strides))
    return merged


def autocast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """Casts as torch's autocast does: f64 and integers are left alone."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype is torch.float64:
        return tensor
    return tensor.to(dtype)
