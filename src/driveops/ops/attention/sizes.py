"""The sizes of one attention, checked against each other."""

from typing import NamedTuple

from torch import Tensor

from driveops.core import checks, remember
from driveops.ops._shared.feature_maps.tables import check_types


class Sizes(NamedTuple):
    batch: int
    rows: int
    heads: int
    channels: int  # Of one head.
    queries: int
    levels: int
    points: int


@remember.by_shapes
def measure(value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor) -> Sizes:
    check_types("value", value, spatial_shapes, level_starts, locations, weights)
    checks.rank("value", value, 4, "(B, S, M, D)")
    checks.rank("spatial_shapes", spatial_shapes, 2, "(L, 2)")
    checks.rank("locations", locations, 6, "(B, Q, M, L, P, 2)")
    batch, rows, heads, channels = value.shape
    levels = spatial_shapes.shape[0]
    _, queries, _, _, points, _ = locations.shape
    checks.shape("spatial_shapes", spatial_shapes, (levels, 2), "(L, 2)")
    checks.shape("level_starts", level_starts, (levels,), "(L,)")
    checks.shape("locations", locations, (batch, queries, heads, levels, points, 2), "(B, Q, M, L, P, 2)")
    checks.shape("weights", weights, (batch, queries, heads, levels, points), "(B, Q, M, L, P)")
    return Sizes(batch, rows, heads, channels, queries, levels, points)
