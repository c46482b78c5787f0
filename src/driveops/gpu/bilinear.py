"""Bilinear sampling of channels-last maps, as `driveops.ops._shared.bilinear` defines it.

Everything broadcasts: a cell may be one sample or a column of them, and pointers add the channels' axes.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from driveops.gpu.kernel import load_f32


class Cell(NamedTuple):
    """Where a sample lies on a map. A dead one lies nowhere: none of its corners is on the map."""

    live: tl.tensor
    top: tl.tensor  # The top-left corner, from (−1, −1) on.
    left: tl.tensor
    down: tl.tensor  # How far past that corner the sample lies.
    across: tl.tensor
    height: tl.tensor  # Of the map.
    width: tl.tensor


@triton.jit
def locate(y: tl.tensor, x: tl.tensor, wanted: tl.tensor, height: tl.tensor, width: tl.tensor) -> Cell:
    """The cells of the samples at (y, x). One is live if it is `wanted`, −1 < y < height and −1 < x < width."""
    height = tl.cast(height, tl.int32)
    width = tl.cast(width, tl.int32)
    live = wanted & (y > -1) & (y < height) & (x > -1) & (x < width)
    y = tl.where(live, y, 0.0)  # Only a live coordinate is safe to turn into an integer.
    x = tl.where(live, x, 0.0)
    top = tl.floor(y)
    left = tl.floor(x)
    return Cell(live, top.to(tl.int32), left.to(tl.int32), y - top, x - left, height, width)


@triton.jit
def corner(cell: Cell, first_row: tl.tensor, CORNER: tl.constexpr) -> tl.tuple:
    """A corner's row, for a map that begins at `first_row`; whether it is on the map; and its weight.

    Corners 0 to 3 are the top left, top right, bottom left and bottom right.
    """
    y = cell.top + CORNER // 2
    x = cell.left + CORNER % 2
    on_map = cell.live & (y >= 0) & (y < cell.height) & (x >= 0) & (x < cell.width)
    vertical = cell.down if CORNER // 2 else 1 - cell.down
    horizontal = cell.across if CORNER % 2 else 1 - cell.across
    return first_row + y.to(first_row.dtype) * cell.width + x, on_map, vertical * horizontal


@triton.jit
def sample(channels: tl.tensor, wanted: tl.tensor, pitch: tl.tensor, cell: Cell, first_row: tl.tensor) -> tl.tensor:
    """The interpolated values, in f32. `channels` points into row 0 of rows that are `pitch` apart."""
    total = 0.0
    for index in tl.static_range(4):
        row, on_map, weight = corner(cell, first_row, index)
        total += load_f32(channels + row * pitch, wanted & on_map) * weight
    return total


@triton.jit
def derivatives(channels: tl.tensor, wanted: tl.tensor, pitch: tl.tensor, cell: Cell, first_row: tl.tensor) -> tl.tuple:
    """The sample, and its derivatives by y and by x."""
    top_left = _read_corner(channels, wanted, pitch, cell, first_row, CORNER=0)
    top_right = _read_corner(channels, wanted, pitch, cell, first_row, CORNER=1)
    bottom_left = _read_corner(channels, wanted, pitch, cell, first_row, CORNER=2)
    bottom_right = _read_corner(channels, wanted, pitch, cell, first_row, CORNER=3)
    top_weight = 1 - cell.down
    left_weight = 1 - cell.across
    upper = top_left * left_weight + top_right * cell.across
    lower = bottom_left * left_weight + bottom_right * cell.across
    value = upper * top_weight + lower * cell.down
    by_y = lower - upper
    by_x = (top_right - top_left) * top_weight + (bottom_right - bottom_left) * cell.down
    return value, by_y, by_x


@triton.jit
def spread_gradient(
    channels: tl.tensor, wanted: tl.tensor, pitch: tl.tensor, cell: Cell, first_row: tl.tensor, grad: tl.tensor
) -> None:
    """Adds a sample's gradient to its corners in f32 rows, in no fixed order."""
    for index in tl.static_range(4):
        row, on_map, weight = corner(cell, first_row, index)
        tl.atomic_add(channels + row * pitch, grad * weight, mask=wanted & on_map, sem="relaxed")


@triton.jit
def record_corners(
    keys: tl.tensor,
    factors: tl.tensor,
    number: tl.tensor,
    cell: Cell,
    first_row: tl.tensor,
    scale: tl.tensor,
    parts: tl.tensor = 1,
    part: tl.tensor = 0,
) -> None:
    """Records each corner's row in `keys` and its weight·scale in `factors`: the reproducible way to spread a gradient.

    Sample `number` has the entries 4·number to 4·number + 3 of `row_lists.Entries`, which are later sorted by row.
    If each row is cut into `parts`, the entries name one `part` of it.
    """
    for index in tl.static_range(4):
        row, on_map, weight = corner(cell, first_row, index)
        tl.store(keys + 4 * number + index, row * parts + part, mask=on_map)
        tl.store(factors + 4 * number + index, weight * scale, mask=on_map)


@triton.jit
def _read_corner(
    channels: tl.tensor, wanted: tl.tensor, pitch: tl.tensor, cell: Cell, first_row: tl.tensor, CORNER: tl.constexpr
) -> tl.tensor:
    row, on_map, _ = corner(cell, first_row, CORNER)
    return load_f32(channels + row * pitch, wanted & on_map)
