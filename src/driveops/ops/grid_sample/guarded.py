"""`grid_sample` for any position. torch's backward pass writes stray memory for a NaN, or one that overflows to it."""

import torch
from torch import Tensor
from torch.nn import functional

from driveops.core.tensors import compute_dtype

_FURTHEST_POSITION = 2**24  # The map reaches from −1 to 1.


def grid_sample(maps: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """As torch's, of (N, C, H, W) at (N, Ho, Wo, 2) or the same in 3-D. NaN positions and empty maps give zeros."""
    if 0 in maps.shape[2:]:  # As one pixel of zeros.
        maps = maps.sum(dim=tuple(range(2, maps.dim())), keepdim=True)
    dtype = compute_dtype(maps.dtype) if torch.is_autocast_enabled(maps.device.type) else maps.dtype
    maps = maps.to(compute_dtype(maps.dtype))
    grid = grid.to(compute_dtype(grid.dtype))
    # On a CPU it is cheaper to look than to mend. A GPU would have to wait for the answer.
    if grid.is_cpu and grid.numel() and all(each.abs() <= _FURTHEST_POSITION for each in grid.detach().aminmax()):
        return functional.grid_sample(maps, grid, mode, padding_mode, align_corners).to(dtype)
    is_nan = grid.isnan().any(dim=-1, keepdim=True)
    grid = grid.masked_fill(is_nan, 0).clamp(-_FURTHEST_POSITION, _FURTHEST_POSITION)
    samples = functional.grid_sample(maps, grid, mode, padding_mode, align_corners)
    return samples.masked_fill(is_nan.movedim(-1, 1), 0).to(dtype)
