import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared import bilinear
from driveops.ops._shared.feature_maps.reference import sample_map, weigh


def deformable_attention(
    value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    batch, rows, heads, channels = value.shape
    table = bilinear.with_zero_row(value.to(compute_dtype(value.dtype)).transpose(1, 2).flatten(0, 2))
    first_rows = torch.arange(batch * heads, device=value.device).view(batch, 1, heads, 1) * rows
    output = table.new_zeros((batch, locations.shape[1], heads, channels))
    for level in range(len(spatial_shapes)):  # One at a time, which keeps the samples to (B, Q, M, P, D).
        shape = spatial_shapes[level]
        start = level_starts[level]
        samples, live = sample_map(table, first_rows, rows, shape, start, locations[:, :, :, level], wanted=True)
        output = output + weigh(samples, weights[:, :, :, level], live).sum(dim=3)
    return output.flatten(2)
