"""The sizes of one aggregation, checked against each other."""

from typing import NamedTuple

from torch import Tensor

from driveops.core import checks, remember
from driveops.ops._shared.feature_maps.tables import check_types


class Sizes(NamedTuple):
    batch: int
    rows: int
    channels: int
    anchors: int
    points: int
    cameras: int
    levels: int
    groups: int


@remember.by_shapes
def measure(
    features: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> Sizes:
    check_types("features", features, spatial_shapes, level_starts, locations, weights)
    checks.rank("features", features, 3, "(B, S, C)")
    checks.rank("spatial_shapes", spatial_shapes, 3, "(M, L, 2)")
    checks.rank("locations", locations, 5, "(B, A, P, M, 2)")
    checks.rank("weights", weights, 6, "(B, A, P, M, L, G)")

    batch, rows, channels = features.shape
    cameras, levels, _ = spatial_shapes.shape
    _, anchors, points, _, _ = locations.shape
    groups = weights.shape[5]
    checks.shape("spatial_shapes", spatial_shapes, (cameras, levels, 2), "(M, L, 2)")
    checks.shape("level_starts", level_starts, (cameras, levels), "(M, L)")
    checks.shape("locations", locations, (batch, anchors, points, cameras, 2), "(B, A, P, M, 2)")
    checks.shape("weights", weights, (batch, anchors, points, cameras, levels, groups), "(B, A, P, M, L, G)")
    if groups == 0 or channels % groups != 0:
        raise ValueError(f"weights must have a number of groups G that divides the {channels} channels, got {groups}")
    return Sizes(batch, rows, channels, anchors, points, cameras, levels, groups)
