"""CARAFE: upsampling in which each output pixel has its own weights for the window round its source."""

import itertools

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.tensors import compute_dtype


def carafe(features: Tensor, masks: Tensor, kernel_size: int, groups: int, scale: int) -> Tensor:
    """From (N, C, H, W) to (N, C, scale · H, scale · W). Beyond its edges the map is 0.

    Args:
        masks: (N, groups · kernel_size², scale · H, scale · W): the weights that a group's channels share.
    """
    checks.rank("features", features, 4, "(N, C, H, W)")
    checks.dtype("features", features, checks.FLOATS)
    checks.same_device("features", features, masks=masks)
    batch, channels, height, width = features.shape
    kernel_size = checks.integer("kernel_size", kernel_size, minimum=1)
    groups = checks.integer("group_size", groups, minimum=1)
    scale = checks.integer("scale_factor", scale, minimum=1)
    if kernel_size % 2 == 0:
        raise ValueError(f"kernel_size must be odd, got {kernel_size}")
    if channels % groups:
        raise ValueError(f"group_size must divide the {channels} channels, got {groups}")
    taps = kernel_size**2
    expected = (batch, groups * taps, scale * height, scale * width)
    checks.shape("masks", masks, expected, "(N, groups · kernel_size², scale · H, scale · W)")

    # The scale² outputs of one source get axes of their own before H and W, so that each product runs along whole rows.
    dtype = compute_dtype(features.dtype)
    weights = masks.to(dtype).reshape(batch, groups, 1, taps, height, scale, width, scale)
    weights = weights.permute(3, 0, 1, 2, 5, 7, 4, 6).contiguous()
    padded = torch.nn.functional.pad(features.to(dtype).contiguous(), (kernel_size // 2,) * 4)
    padded = padded.view(batch, groups, channels // groups, 1, 1, *padded.shape[2:])
    output = padded.new_zeros((batch, groups, channels // groups, scale, scale, height, width))
    for (row, column), tap_weights in zip(itertools.product(range(kernel_size), repeat=2), weights, strict=True):
        output.addcmul_(padded[..., row : row + height, column : column + width], tap_weights)
    upsampled = output.permute(0, 1, 2, 5, 3, 6, 4).reshape(batch, channels, scale * height, scale * width)
    return upsampled.to(features.dtype)
