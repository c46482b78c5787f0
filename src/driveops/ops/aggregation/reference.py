import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops._shared import bilinear
from driveops.ops._shared.feature_maps.reference import sample_map, weigh


def deformable_aggregation(
    features: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype = compute_dtype(features.dtype)
    batch, rows, channels = features.shape
    _, anchors, _, _, levels, groups = weights.shape
    table = bilinear.with_zero_row(features.to(dtype).flatten(0, 1))
    batch_starts = torch.arange(batch, device=features.device).view(batch, 1, 1, 1) * rows
    visible = ((locations > 0) & (locations < 1)).all(dim=-1)

    output = table.new_zeros((batch, anchors, groups, channels // groups))
    for level in range(levels):  # One at a time, which keeps the samples to (B, A, P, M, C).
        shapes = spatial_shapes[:, level]
        starts = level_starts[:, level]
        samples, live = sample_map(table, batch_starts, rows, shapes, starts, locations, visible)
        by_group = samples.unflatten(-1, (groups, channels // groups))
        output = output + weigh(by_group, weights[..., level, :], live.unsqueeze(-1)).sum(dim=(2, 3))
    return output.flatten(2)
