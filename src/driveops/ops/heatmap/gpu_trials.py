"""No size picks a binary here, so each operator has one configuration."""

from typing import Any

import torch
from torch import Tensor

from driveops.core.plan import ceil_div
from driveops.core.trial import Source, Trial
from driveops.ops.heatmap.gpu_plan import BOXES, CELLS

_GRID = (45, 31)
_BOUNDS = (-20.0, -10.0, 25.0, 21.0)
_CLASSES = 3
_PROGRAMS_PER_SCAN = _CLASSES * ceil_div(_GRID[0] * _GRID[1], CELLS)


def _boxes(source: Source, boxes: Tensor, labels: Tensor, *_: Any) -> tuple[Any, ...]:
    """Some are off the map or have no class. Cells and radii are rounded alike on every backend."""
    rows = (source.programs, BOXES - 1)
    made = source.uniform(-24, 24, *rows, 9, dtype=boxes.dtype)
    made[..., 3:6].abs_()
    return made, source.integers(-1, _CLASSES, *rows, dtype=labels.dtype), _CLASSES, _GRID, _BOUNDS, 1.0, 0.1, 2, False


def _centres(source: Source, centres: Tensor, radii: Tensor, labels: Tensor, *_: Any) -> tuple[Any, ...]:
    rows = (ceil_div(source.programs, _PROGRAMS_PER_SCAN), BOXES + 9)
    return (
        source.integers(-3, 48, *rows, 2, dtype=centres.dtype),
        source.integers(0, 6, *rows, dtype=radii.dtype),
        source.integers(-1, _CLASSES + 1, *rows, dtype=labels.dtype),
        source.integers(0, 4, *rows) == 0,
        _CLASSES,
        _GRID,
    )


def _maps(source: Source, heatmap: Tensor, codes: Tensor, *_: Any) -> tuple[Any, ...]:
    """Few values, so that the map is full of ties. There are fewer peaks than rows."""
    scans = ceil_div(source.programs, _PROGRAMS_PER_SCAN)
    heat = source.integers(-40, 20, scans, _CLASSES, *_GRID[::-1], dtype=heatmap.dtype)
    heat[0, 1, 2, 3] = torch.nan
    return heat, source.normal(scans, 10, *_GRID[::-1], dtype=codes.dtype), _BOUNDS, 600, 3


heatmap_codes = Trial(lambda *_: (), _boxes)
draw_heatmap = Trial(lambda *_: (), _centres)
decode_heatmap = Trial(lambda *_: (), _maps)
