"""Scans as KITTI and nuScenes store them: rows of little-endian f32, with no header. NumPy users also save f64."""

import warnings
from pathlib import Path

import numpy as np

from driveops.data.files import printable
from driveops.data.scans.row_width import better_width, infer_columns

_LARGEST_LABEL = 1 << 24  # As f32, the bits of a smaller integer are below 1e-37.
_NOT_FLOATS = "it does not hold little-endian f32 or f64 coordinates; save it so, or with its own extension"


def read_bin(path: Path, columns: int | None = None) -> np.ndarray:
    size = path.stat().st_size
    if size % 4:
        raise ValueError(f"{size:,} bytes are no whole number of f32 values; is it truncated?")
    values = np.fromfile(path, dtype="<f4")
    if not _holds_f32(values, columns):
        if size % 8 or _is_noise(values.view("<f8")):
            advice = "" if columns else ", or give the number of columns if only the later ones are of other types"
            raise ValueError(_NOT_FLOATS + advice)
        values = values.view("<f8")
    count = columns or infer_columns(values)
    if len(values) % count:
        cause = "it is truncated, or has another number of columns" if columns else "it is truncated"
        raise ValueError(f"{size:,} bytes are no whole number of {count}-column points; {cause}")
    points = values.reshape(-1, count)
    if _is_noise(points[:, :3]) and _is_noise(points):
        raise ValueError(_NOT_FLOATS + ", or check the number of columns")
    if columns and (better := better_width(values, columns)):
        warnings.warn(
            f"{printable(path)}: read as {columns} columns, as asked, but it seems to have {better}", stacklevel=4
        )
    if points.itemsize == 4:
        _convert_labels(points[:, 3:])
    return points


def _holds_f32(values: np.ndarray, columns: int | None) -> bool:
    if len(values) % 2 == 0 and not values[::2].any() and values[1::2].any():
        return False  # Round numbers leave an f64's low half empty.
    if columns and len(values) % columns == 0:
        coordinates = values.reshape(-1, columns)[:, :3]
        may_be_round_f64 = not coordinates[::2, 0].any()
        if not may_be_round_f64 and not _is_noise(coordinates):
            return True  # Whatever the other columns hold.
    return not _is_noise(np.where(_could_be_labels(values), 0, values))


def _is_noise(values: np.ndarray) -> bool:
    """Bytes that are read as the wrong type give sizes that no measurement has. Time stamps stay below this."""
    sizes = np.abs(values)
    return bool(((sizes > 1e19) & (sizes < np.inf) | (sizes > 0) & (sizes < 1e-18)).mean() > 0.02)


def _could_be_labels(values: np.ndarray) -> np.ndarray:
    integers = values.view("<i4")
    return (integers >= -1) & (integers < _LARGEST_LABEL)


def _convert_labels(columns: np.ndarray) -> None:
    """CARLA and others store 32-bit integers beside the floats. (N, F) f32, changed in place."""
    are_labels = _could_be_labels(columns).all(axis=0)
    columns[:, are_labels] = columns.view("<i4")[:, are_labels]
