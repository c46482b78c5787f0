import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype
from driveops.ops import bilinear


def deformable_aggregation(
    features: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Tensor:
    dtype = compute_dtype(features.dtype)
    batch, rows, channels = features.shape
    _, anchors, _, _, levels, groups = weights.shape
    table = bilinear.with_zero_row(features.to(dtype).flatten(0, 1))
    batch_starts = torch.arange(batch, device=features.device).view(batch, 1, 1, 1) * rows
    u, v = locations.to(dtype).unbind(-1)
    visible = (u > 0) & (u < 1) & (v > 0) & (v < 1)

    output = table.new_zeros((batch, anchors, groups, channels // groups))
    for level in range(levels):  # One at a time, which keeps the samples to (B, A, P, M, C).
        height, width = spatial_shapes[:, level].long().unbind(-1)
        start = level_starts[:, level].long()
        in_range = (height > 0) & (width > 0) & (start >= 0) & (width <= (rows - start) // height.clamp(min=1))
        y, x = v * height.to(dtype) - 0.5, u * width.to(dtype) - 0.5
        live = visible & in_range & bilinear.is_live(y, x, height, width)
        samples = bilinear.sample(table, batch_starts + start, height, width, y, x, live)
        factors = torch.where(live.unsqueeze(-1), weights[..., level, :].to(dtype), 0)
        output = output + (samples.unflatten(-1, (groups, channels // groups)) * factors.unsqueeze(-1)).sum(dim=(2, 3))
    return output.flatten(2)
