"""The position of a sample on one map of a pyramid."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.cpu import layout
from driveops.cpu.bilinear import Cell, Corners, Region, corner_rows
from driveops.cpu.kernel import inline
from driveops.cpu.vector import Buffer, cast
from driveops.ops._shared.feature_maps.tables import MAP_FIELDS


class Map(NamedTuple):
    """One entry of `tables.Maps.table`."""

    height: int
    width: int
    first_row: int
    first_cell: int


@inline
def read_map(table: Buffer, index: int) -> Map:
    entry = table + MAP_FIELDS * index
    return Map(height=entry[0], width=entry[1], first_row=entry[2], first_cell=entry[3])


@inline
def position(locations: Buffer, index: int, map: Map) -> tuple[float, float]:
    """A location's (y, x) in pixels, whose centres are the whole numbers. `locations` is (…, 2), as (u, v)."""
    shift = cast(locations, 0.5 if map.height else 1.0)  # An empty map gives (−1, −1), where no sample is live.
    y = locations[2 * index + 1] * cast(shift, map.height) - shift
    x = locations[2 * index] * cast(shift, map.width) - shift
    return y, x


@inline
def map_corners(pyramid: Buffer, pitch: int, map: Map, cell: Cell, spare: Buffer) -> Corners:
    """The rows of a cell's corners in an (S, pitch) pyramid; `spare` for a corner that is off the map."""
    whole_map = Region(top=0, bottom=map.height, left=0, right=map.width)
    return corner_rows(pyramid + map.first_row * pitch, map.width, pitch, cell, whole_map, spare)


def readable(tensor: Tensor, maps: Tensor) -> Tensor:
    """Locations or weights that are contiguous, and computed in the same type as the maps."""
    return layout.dense(tensor, torch.float64 if maps.dtype is torch.float64 else tensor.dtype)


@contextlib.contextmanager
def coordinate_gradients(
    locations: Tensor, weights: Tensor, grad_locations: Tensor | None, grad_weights: Tensor | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Room for both gradients. They come from the same products with the corners, so one alone would cost as much."""
    if grad_locations is None:
        grad_locations = torch.empty_like(locations)
    if grad_weights is None:
        grad_weights = torch.empty_like(weights)
    with (
        layout.filling(grad_locations, locations.dtype) as into_locations,
        layout.filling(grad_weights, weights.dtype) as into_weights,
    ):
        yield into_locations, into_weights
