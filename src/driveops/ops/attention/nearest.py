"""Attention that reads one whole pixel at each position, as the geometry-guided kernel transformer does."""

import torch
from torch import Tensor

from driveops.core import checks
from driveops.ops._shared.feature_maps import tables


def rows_read(value: Tensor, spatial_shapes: Tensor, level_start_index: Tensor, sampling_locations: Tensor) -> Tensor:
    """The (B, Q, M, L·P) index into ``value.flatten(1, 2)``, whose weighted sum `interpolate_points` takes.

    The arguments' shapes are those of `deformable_attention`. A location is (x, y) in pixels, and is rounded down and
    clamped to its map.
    """
    checks.rank("value", value, 4, "(B, S, M, D)")
    layout = "(B, Q, M, L, P, 2)"
    checks.rank("sampling_locations", sampling_locations, 6, layout)
    heads = value.shape[2]
    batch, queries, _, levels, points, _ = sampling_locations.shape
    checks.shape("sampling_locations", sampling_locations, (batch, queries, heads, levels, points, 2), layout)
    checks.shape("spatial_shapes", spatial_shapes, (levels, 2), "(L, 2)")
    checks.shape("level_start_index", level_start_index, (levels,), "(L,)")
    tables.validate(value, spatial_shapes, level_start_index)

    sides = spatial_shapes.flip(1)[:, None].long()  # (L, 1, 2), as (width, height).
    last = sides - 1
    within = sampling_locations.detach().nan_to_num(0).clamp(min=0).minimum(last)
    x, y = within.long().minimum(last).unbind(-1)  # Again, since a half type may round the limit up.
    pixels = level_start_index[:, None] + y * sides[..., 0] + x
    index = pixels * heads + torch.arange(heads, device=value.device)[:, None, None]
    index = index.where((sides > 0).all(dim=-1), -1)  # An empty map has no border to read.
    return index.flatten(3)
