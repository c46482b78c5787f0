"""LiDAR scans as KITTI and nuScenes store them: rows of little-endian f32, with no header."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from driveops.core import checks

_KITTI_COLUMNS, _NUSCENES_COLUMNS = 4, 5


def read_scan(path: str | os.PathLike[str], *, columns: int | None = None) -> Tensor:
    """The (N, F) f32 points of a ``.bin`` scan.

    Args:
        columns: Values per point. By default KITTI's 4 and nuScenes' 5 are told apart by what the last one holds.
    """
    path = Path(path)
    if path.suffix.lower() != ".bin":
        raise ValueError(f"{path}: expected a scan that ends in .bin, got {path.suffix or 'no extension'}")
    size = path.stat().st_size
    if size == 0:
        raise ValueError(f"{path}: the file is empty; copy or record it again")
    if size % 4:
        raise ValueError(f"{path}: {size:,} bytes are no whole number of f32 values; is it truncated?")
    values = np.fromfile(path, dtype="<f4").astype(np.float32, copy=False)
    if columns is None:
        columns = _count_columns(path, values)
    if size % (4 * checks.integer("columns", columns, minimum=3)):
        raise ValueError(f"{path}: {size:,} bytes are no whole number of {columns}-column points; is it truncated?")
    return torch.from_numpy(values.reshape(-1, columns))


def _count_columns(path: Path, values: np.ndarray) -> int:
    """The size alone cannot tell: one nuScenes scan in four would also divide into KITTI's rows."""

    def last_column(columns: int) -> np.ndarray:
        column = values[columns - 1 :: columns]
        return column[np.isfinite(column)]

    reflectance, ring = last_column(_KITTI_COLUMNS), last_column(_NUSCENES_COLUMNS)
    is_kitti = bool(((reflectance >= 0) & (reflectance <= 255)).all())
    is_nuscenes = bool(((ring >= 0) & (ring <= 255) & (ring == np.floor(ring))).all())
    if is_kitti == is_nuscenes:
        raise ValueError(
            f"{path}: cannot tell whether a point has KITTI's 4 values or nuScenes' 5; give the number of columns"
        )
    return _KITTI_COLUMNS if is_kitti else _NUSCENES_COLUMNS
