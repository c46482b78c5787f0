"""Scans as KITTI and nuScenes store them: rows of little-endian f32, with no header. NumPy users also save f64."""

from pathlib import Path

import numpy as np

_KITTI_COLUMNS, _NUSCENES_COLUMNS = 4, 5


def read_bin(path: Path, columns: int | None = None) -> np.ndarray:
    size = path.stat().st_size
    if size % 4:
        raise ValueError(f"{size:,} bytes are no whole number of f32 values; is it truncated?")
    values = np.fromfile(path, dtype="<f4")
    if _is_noise(values):
        if size % 8 or _is_noise(values.view("<f8")):
            raise ValueError("it does not hold little-endian f32 or f64 values; save it so, or with its own extension")
        values = values.view("<f8")
    elif size % 8 == 0 and not values[::2].any() and values[1::2].any():  # Round numbers leave an f64's low half empty.
        values = values.view("<f8")
    columns = columns or _count_columns(values)
    if len(values) % columns:
        raise ValueError(f"{size:,} bytes are no whole number of {columns}-column points; is it truncated?")
    return values.reshape(-1, columns)


def _is_noise(values: np.ndarray) -> bool:
    """Bytes that are read as the wrong type give sizes that no measurement has. Time stamps stay below this."""
    sizes = np.abs(values)
    return bool(((sizes > 1e19) & (sizes < np.inf) | (sizes > 0) & (sizes < 1e-18)).mean() > 0.02)


def _count_columns(values: np.ndarray) -> int:
    """The size alone cannot tell: one nuScenes scan in four would also divide into KITTI's rows."""

    def last_column(columns: int) -> np.ndarray:
        column = values[columns - 1 :: columns]
        return column[np.isfinite(column)]

    reflectance, ring = last_column(_KITTI_COLUMNS), last_column(_NUSCENES_COLUMNS)
    is_kitti = bool(((reflectance >= 0) & (reflectance <= 255)).all())
    is_nuscenes = bool(((ring >= 0) & (ring <= 255) & (ring == np.floor(ring))).all())
    if is_kitti == is_nuscenes:
        raise ValueError("cannot tell whether a point has KITTI's 4 values or nuScenes' 5; give the number of columns")
    return _KITTI_COLUMNS if is_kitti else _NUSCENES_COLUMNS
