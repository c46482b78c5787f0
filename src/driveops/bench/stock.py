"""The operators as one would write them in stock PyTorch, with the same arguments as ours."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def add_relu(x: Tensor, y: Tensor) -> Tensor:
    return torch.relu(x + y)


def add_relu_(x: Tensor, y: Tensor) -> Tensor:
    return x.add_(y).relu_()


def max_pool2d(x: Tensor) -> Tensor:
    return functional.max_pool2d(x, 3, 2, 1)


def dynamic_voxelize(points: Tensor, voxel_size: Sequence[float], point_range: Sequence[float]) -> Tensor:
    voxel, limits = points.new_tensor(voxel_size), points.new_tensor(point_range)
    cells = torch.floor((points[:, :3] - limits[:3]) / voxel).int()
    inside = ((cells >= 0) & (cells < torch.round((limits[3:] - limits[:3]) / voxel).int())).all(dim=1, keepdim=True)
    return torch.where(inside, cells, -1)


def deform_conv2d(
    input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor, stride: int, padding: int, dilation: int, mask: Tensor
) -> Tensor:
    """One `grid_sample` and one 1×1 convolution a tap, for a single offset group."""
    height, width = input.shape[2:]
    rows, columns = (torch.arange(size).to(offset) * stride - padding for size in offset.shape[2:])
    output = bias[:, None, None]
    for tap, filters in enumerate(weight.flatten(2).unbind(2)):
        i, j = divmod(tap, weight.shape[3])
        y, x = rows[:, None] + i * dilation + offset[:, 2 * tap], columns + j * dilation + offset[:, 2 * tap + 1]
        grid = torch.stack(((2 * x + 1) / width - 1, (2 * y + 1) / height - 1), dim=-1)
        samples = _sample(input, grid) * mask[:, tap, None]
        output = output + functional.conv2d(samples, filters[..., None, None])
    return output


def deformable_attention(
    value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """The `grid_sample` form, a level at a time."""
    batch, _, heads, _ = value.shape
    grids, factors = (each.transpose(1, 2).flatten(0, 1).to(value.dtype) for each in (2 * locations - 1, weights))
    parts = []
    for level, ((height, width), start) in enumerate(zip(spatial_shapes.tolist(), level_starts.tolist(), strict=True)):
        maps = value[:, start : start + height * width].permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, (height, width))
        samples = _sample(maps, grids[:, :, level])
        parts.append((samples * factors[:, None, :, level]).sum(dim=3))
    return torch.stack(parts).sum(dim=0).unflatten(0, (batch, heads)).flatten(1, 2).transpose(1, 2)


def deformable_aggregation(
    features: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    """The `grid_sample` form, for cameras that all have the same levels."""
    batch, anchors, points, cameras, levels, groups = weights.shape
    sizes = spatial_shapes[0].tolist()
    pieces = features.view(batch * cameras, -1, features.shape[2]).split([h * w for h, w in sizes], dim=1)
    maps = [piece.transpose(1, 2).unflatten(2, size) for piece, size in zip(pieces, sizes, strict=True)]
    grid = (2 * locations - 1).permute(0, 3, 1, 2, 4).flatten(0, 1).to(features.dtype)
    samples = torch.stack([_sample(each, grid) for each in maps], dim=1)
    samples = samples.view(batch, cameras, levels, groups, -1, anchors, points)
    visible = ((locations > 0) & (locations < 1)).all(dim=-1)
    factors = (weights * visible[..., None, None]).permute(0, 3, 4, 5, 1, 2).unsqueeze(4).to(features.dtype)
    return (samples * factors).sum(dim=(1, 2, 6)).flatten(1, 2).transpose(1, 2)


def _sample(maps: Tensor, grid: Tensor) -> Tensor:
    if maps.is_cpu and maps.itemsize == 2:  # On other strides, torch 2.14's half kernels read out of bounds.
        maps, grid = maps.contiguous(), grid.contiguous()
    return functional.grid_sample(maps, grid, align_corners=False)
