"""The tables that say where each feature map lies."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor


class Maps(NamedTuple):
    table: Tensor  # (M·L, 4) int64 on the CPU: height, width, first row, first cell. An empty map is 0 × 0.
    cells: int  # A map has (H + 1)·(W + 1) cells, one for each place that a sample's top-left corner can have.


def read_maps(spatial_shapes: Tensor, level_starts: Tensor, rows: int) -> Maps:
    """Checks the tables against features of `rows` rows."""
    shapes, starts = tuple(spatial_shapes.flatten().tolist()), tuple(level_starts.flatten().tolist())
    return _make_maps(shapes, starts, level_starts.shape[1], rows)


@functools.lru_cache(maxsize=64)
def _make_maps(shapes: tuple[int, ...], starts: tuple[int, ...], levels: int, rows: int) -> Maps:
    table, cells = [], 0
    for index, (height, width, start) in enumerate(zip(shapes[::2], shapes[1::2], starts, strict=True)):
        place = "[{}, {}]".format(*divmod(index, levels))
        if height < 0 or width < 0:
            raise ValueError(f"spatial_shapes{place} must not be negative, got {(height, width)}")
        if start < 0 or start + height * width > rows:
            raise ValueError(
                f"spatial_shapes{place} = {(height, width)} and level_starts{place} = {start} must lie within "
                f"the {rows} rows of features, but reach from row {start} to {start + height * width}"
            )
        height, width = (height, width) if height * width else (0, 0)
        table.append((height, width, start, cells))
        cells += (height + 1) * (width + 1)
    return Maps(torch.tensor(table, dtype=torch.int64, device="cpu"), cells)
