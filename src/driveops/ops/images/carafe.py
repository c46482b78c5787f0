"""CARAFE: upsampling in which each output pixel has its own weights for the window round its source.

The scale² outputs of one source are its phases. They get an axis of their own, so that each product runs along whole
rows. Both passes go tap by tap, and so never hold the unfolded map.
"""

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
    kernel_size, groups, scale = _check(features, masks, kernel_size, groups, scale)
    padded = _padded(features, kernel_size, groups)
    weights = _split_phases(masks.to(padded.dtype), groups, scale)
    output = padded.new_zeros((scale**2, *padded.shape[:3], *features.shape[2:]))
    for tap, window in enumerate(_windows(padded, kernel_size)):
        output.addcmul_(window, weights[:, :, :, tap, None])
    return _join_phases(output, scale).to(features.dtype)


@torch.no_grad()
def carafe_backward(
    grad: Tensor, features: Tensor, masks: Tensor, kernel_size: int, groups: int, scale: int
) -> tuple[Tensor, Tensor]:
    """The gradients of the features and the masks. Autograd would allocate two outputs for each tap."""
    kernel_size, groups, scale = _check(features, masks, kernel_size, groups, scale)
    checks.shape("grad", grad, (*features.shape[:2], *masks.shape[2:]), "of the output")
    padded = _padded(features, kernel_size, groups)
    weights = _split_phases(masks.to(padded.dtype), groups, scale)
    grad_phases = _split_phases(grad.to(padded.dtype), groups, scale)
    grad_padded = torch.zeros_like(padded)
    grad_weights = torch.empty_like(weights)
    products = torch.empty_like(grad_phases[0])
    windows = zip(_windows(padded, kernel_size), _windows(grad_padded, kernel_size), strict=True)
    for tap, (window, grad_window) in enumerate(windows):
        for phase, grad_phase in enumerate(grad_phases):
            grad_window.addcmul_(grad_phase, weights[phase, :, :, tap, None])
            grad_weights[phase, :, :, tap] = torch.mul(grad_phase, window, out=products).sum(dim=2)
    grad_features = _windows(grad_padded, kernel_size)[kernel_size**2 // 2].flatten(1, 2)
    return grad_features.to(features.dtype), _join_phases(grad_weights, scale).to(masks.dtype)


def _check(features: Tensor, masks: Tensor, kernel_size: int, groups: int, scale: int) -> tuple[int, int, int]:
    checks.rank("features", features, 4, "(N, C, H, W)")
    checks.dtype("features", features, checks.FLOATS)
    checks.dtype("masks", masks, checks.FLOATS)
    checks.same_device("features", features, masks=masks)
    batch, channels, height, width = features.shape
    kernel_size = checks.integer("kernel_size", kernel_size, minimum=1)
    groups = checks.integer("group_size", groups, minimum=1)
    scale = checks.integer("scale_factor", scale, minimum=1)
    if kernel_size % 2 == 0:
        raise ValueError(f"kernel_size must be odd, got {kernel_size}")
    if channels % groups:
        raise ValueError(f"group_size must divide the {channels} channels, got {groups}")
    expected = (batch, groups * kernel_size**2, scale * height, scale * width)
    checks.shape("masks", masks, expected, "(N, groups · kernel_size², scale · H, scale · W)")
    return kernel_size, groups, scale


def _padded(features: Tensor, kernel_size: int, groups: int) -> Tensor:
    """(N, groups, C / groups, H + kernel_size − 1, W + kernel_size − 1), in the type that it is computed in."""
    grouped = features.to(compute_dtype(features.dtype)).unflatten(1, (groups, features.shape[1] // groups))
    return torch.nn.functional.pad(grouped.contiguous(), (kernel_size // 2,) * 4)


def _windows(padded: Tensor, kernel_size: int) -> list[Tensor]:
    """For each tap, a view of the (…, H, W) pixels that it reads."""
    height, width = (side - kernel_size + 1 for side in padded.shape[3:])
    taps = itertools.product(range(kernel_size), repeat=2)
    return [padded[..., row : row + height, column : column + width] for row, column in taps]


def _split_phases(maps: Tensor, groups: int, scale: int) -> Tensor:
    """From (N, groups · C, scale · H, scale · W) to (scale², N, groups, C, H, W)."""
    batch, channels, height, width = maps.shape
    split = maps.reshape(batch, groups, channels // groups, height // scale, scale, width // scale, scale)
    return split.permute(4, 6, 0, 1, 2, 3, 5).flatten(0, 1).contiguous()


def _join_phases(phases: Tensor, scale: int) -> Tensor:
    _, batch, groups, channels, height, width = phases.shape
    interleaved = phases.unflatten(0, (scale, scale)).permute(2, 3, 4, 5, 0, 6, 1)
    return interleaved.reshape(batch, groups * channels, scale * height, scale * width)
