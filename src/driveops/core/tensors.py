"""Rules about dtypes and memory formats that all operators follow."""

import torch
from torch import Tensor

from driveops.core.symbols import surely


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


def span(tensor: Tensor) -> int:
    """How many elements' room lies from the start of the first to the end of the last."""
    if tensor.is_contiguous():
        return tensor.numel()
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def autocast(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """Casts as torch's autocast does: f64 and integers are left alone."""
    if tensor is None or not tensor.is_floating_point() or tensor.dtype is torch.float64:
        return tensor
    return tensor.to(dtype)


def product_dtype(tensor: Tensor) -> torch.dtype:
    """That of a convolution or a matrix product of this tensor, which autocast may lower."""
    device = tensor.device.type
    is_cast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if is_cast and tensor.dtype is not torch.float64 else tensor.dtype
