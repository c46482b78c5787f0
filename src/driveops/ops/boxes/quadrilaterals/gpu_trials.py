from typing import Any

import torch
from torch import Tensor

from driveops.core.gpu_plan import THREADS
from driveops.core.trial import Source, Trial


def _outlines(source: Source, count: int, like: Tensor) -> Tensor:
    """On a lattice that every dtype holds. They run either way, and some are concave or cross themselves."""
    corners = (source.integers(0, 16, count, 4, 2) + source.integers(0, 12, count, 1, 2)).to(like.dtype)
    corners[6::31, 0, 0] = torch.nan
    return corners


def _pairs(source: Source, a: Tensor, b: Tensor, aligned: bool) -> tuple[Any, ...]:
    rows, columns = (source.programs * THREADS - 1,) * 2 if aligned else (source.programs + 1, THREADS - 1)
    return _outlines(source, rows, a), _outlines(source, columns, b), aligned


quadrilateral_iou = Trial(lambda a, b, aligned: aligned, _pairs)
