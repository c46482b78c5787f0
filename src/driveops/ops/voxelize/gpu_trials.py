from typing import Any

import torch
from torch import Tensor

from driveops.core.trial import Source, Trial
from driveops.ops._shared.voxel_grid.gpu_plan import POINTS
from driveops.ops._shared.voxel_grid.grid import make_grid
from driveops.ops.voxelize.gpu_plan import key_dtype

_MOST_FEATURES = 48  # More than a block of them.
_MAX_POINTS = 3


def _configuration(points: Tensor, voxel_size: list[float], point_range: list[float], *_: Any) -> tuple[int, bool]:
    """The features, and whether 32-bit keys will do."""
    sizes = make_grid(tuple(voxel_size), tuple(point_range)).cells
    features = points.shape[1]
    return min(features, _MOST_FEATURES + features % 16), key_dtype(sizes) is torch.int32


def _scan(source: Source, points: Tensor, *rest: Any) -> tuple[Any, ...]:
    """Some voxels overflow, some are over the limit, and some points are outside. The division is exact everywhere."""
    features, is_narrow = _configuration(points, *rest)
    count = source.programs * POINTS - 1
    side = round((count / _MAX_POINTS) ** (1 / 3))
    scan = source.uniform(-1, side + 1, count, features, dtype=points.dtype)
    bottom = 0.0 if is_narrow else -(2.0**22)  # The cells then get numbers beyond 32 bits.
    top = float(side if is_narrow else 4096)
    return scan, (1.0, 1.0, 1.0), (0.0, 0.0, bottom, top, top + 1, float(side)), _MAX_POINTS, side**3 * 3 // 4


hard_voxelize = Trial(_configuration, _scan)
voxel_means = hard_voxelize
