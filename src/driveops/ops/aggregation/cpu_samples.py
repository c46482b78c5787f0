"""Where a key point lands on a feature map."""

from typing import NamedTuple

from driveops.cpu.bilinear import Cell, Corners, Window, corner_rows
from driveops.cpu.kernel import inline
from driveops.cpu.vector import Buffer, cast
from driveops.ops.aggregation.sizes import Sizes


class Map(NamedTuple):
    height: int
    width: int
    first_row: int
    first_cell: int


@inline
def read_map(table: Buffer, index: int) -> Map:
    return Map(table[4 * index], table[4 * index + 1], table[4 * index + 2], table[4 * index + 3])


@inline
def is_visible(locations: Buffer, view: int) -> bool:
    """A view is an index into (B, A, P, M): one key point, as one camera sees it."""
    u, v = locations[2 * view], locations[2 * view + 1]
    return (u > 0) & (u < 1) & (v > 0) & (v < 1)


@inline
def position(locations: Buffer, view: int, map: Map) -> tuple[float, float]:
    """(y, x) in pixels. On an empty map it is dead."""
    half = cast(locations, 0.5 if map.height else 1.0)
    return locations[2 * view + 1] * cast(half, map.height) - half, locations[2 * view] * cast(half, map.width) - half


@inline
def feature_corners(s: Sizes, features: Buffer, batch: int, map: Map, cell: Cell, zeros: Buffer) -> Corners:
    image = features + (batch * s.rows + map.first_row) * s.channels
    return corner_rows(image, map.width, s.channels, cell, Window(0, map.height, 0, map.width), zeros)
