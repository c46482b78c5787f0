"""Where a location lands on a map."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.cpu import layout
from driveops.cpu.bilinear import Cell, Corners, Region, corner_rows
from driveops.cpu.kernel import inline
from driveops.cpu.vector import Buffer, cast


class Map(NamedTuple):
    height: int
    width: int
    first_row: int
    first_cell: int


@inline
def read_map(table: Buffer, index: int) -> Map:
    return Map(table[4 * index], table[4 * index + 1], table[4 * index + 2], table[4 * index + 3])


@inline
def position(locations: Buffer, index: int, map: Map) -> tuple[float, float]:
    """(y, x) in pixels. On an empty map it is dead."""
    half = cast(locations, 0.5 if map.height else 1.0)
    return locations[2 * index + 1] * cast(half, map.height) - half, locations[2 * index] * cast(half, map.width) - half


@inline
def map_corners(pyramid: Buffer, pitch: int, map: Map, cell: Cell, spare: Buffer) -> Corners:
    whole_map = Region(0, map.height, 0, map.width)
    return corner_rows(pyramid + map.first_row * pitch, map.width, pitch, cell, whole_map, spare)


def readable(tensor: Tensor, maps: Tensor) -> Tensor:
    """Locations or weights that are contiguous, and computed in the same type as the maps."""
    return layout.dense(tensor, torch.float64 if maps.dtype is torch.float64 else tensor.dtype)


@contextlib.contextmanager
def coordinate_gradients(
    locations: Tensor, weights: Tensor, grad_locations: Tensor | None, grad_weights: Tensor | None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Room for both. They come from the same four products with the corners, so one alone would cost as much."""
    with (
        layout.filling(torch.empty_like(locations) if grad_locations is None else grad_locations, locations.dtype) as a,
        layout.filling(torch.empty_like(weights) if grad_weights is None else grad_weights, weights.dtype) as b,
    ):
        yield a, b
