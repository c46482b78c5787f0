"""The tables that say where each map lies, and the rules that their operators share."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.constants import Constants
from driveops.core.tensors import autocast

MAP_FIELDS = 4


class Maps(NamedTuple):
    table: Constants  # (maps, MAP_FIELDS): height, width, first row, first cell. An empty map is 0 × 0.
    cells: int  # A map has (H + 1)·(W + 1) cells, one for each place that a sample's top-left corner can have.
    overlapping: bool  # Whether any row is in two maps.


def check_types(name: str, maps: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor) -> None:
    checks.same_device(name, maps, spatial_shapes=shapes, level_starts=starts, locations=locations, weights=weights)
    checks.dtype(name, maps, checks.FLOATS)
    checks.dtype("spatial_shapes", shapes, checks.INTEGERS)
    checks.dtype("level_starts", starts, checks.INTEGERS)
    checks.dtype("locations", locations, (maps.dtype, torch.float32))
    checks.dtype("weights", weights, (maps.dtype, torch.float32))


def validate(maps: Tensor, spatial_shapes: Tensor, level_starts: Tensor, *_: Tensor) -> None:
    # Reading a GPU's tables would stall its stream. There, a map that is out of range is skipped.
    if not maps.is_cuda:
        read_maps(spatial_shapes, level_starts, maps.shape[1])


def keep_coordinates_precise(
    _: torch.dtype, maps: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Any, ...]:
    """The rule for autocast."""
    return maps, shapes, starts, autocast(locations, torch.float32), autocast(weights, torch.float32)


def read_maps(spatial_shapes: Tensor, level_starts: Tensor, rows: int) -> Maps:
    """Checks the tables against features of `rows` rows."""
    shapes = tuple(spatial_shapes.flatten().tolist())
    starts = tuple(level_starts.flatten().tolist())
    levels = level_starts.shape[1] if level_starts.dim() == 2 else None  # Only to name an entry in a message.
    return _make_maps(shapes, starts, levels, rows)


def heights_and_widths(table: Sequence[int]) -> tuple[Sequence[int], Sequence[int]]:
    """The first two columns of `Maps.table`."""
    return table[0::MAP_FIELDS], table[1::MAP_FIELDS]


@functools.lru_cache(maxsize=64)
def _make_maps(shapes: tuple[int, ...], starts: tuple[int, ...], levels: int | None, rows: int) -> Maps:
    table = []
    cells = 0
    for index, (height, width, start) in enumerate(zip(shapes[::2], shapes[1::2], starts, strict=True)):
        place = f"[{index}]" if levels is None else "[{}, {}]".format(*divmod(index, levels))
        if height < 0 or width < 0:
            raise ValueError(f"spatial_shapes{place} must not be negative, got {(height, width)}")
        if start < 0 or start + height * width > rows:
            raise ValueError(
                f"spatial_shapes{place} = {(height, width)} and level_starts{place} = {start} must lie within "
                f"the {rows} rows that there are, but reach from row {start} to {start + height * width}"
            )
        if height * width == 0:
            height = width = 0
        table.append((height, width, start, cells))
        cells += (height + 1) * (width + 1)
    spans = sorted((start, start + height * width) for height, width, start, _ in table)
    overlapping = any(next_start < stop for (_, stop), (next_start, _) in itertools.pairwise(spans))
    return Maps(Constants("q", itertools.chain(*table)), cells, overlapping)
