"""From columns as a file names and stores them to ours."""

import re
from collections.abc import Sequence

import numpy as np

_LARGEST_SHIFT = 1e-3  # Metres
_SPELLINGS = (
    ("x", "easting"),
    ("y", "northing"),
    ("z", "elevation", "height"),
    ("intensity", "reflectance", "reflectivity", "scalar_intensity", "i"),
    ("ring", "ring_index", "laser_id"),
)


def plain_name(name: str) -> str:
    """Without case, a comment mark or a unit."""
    return re.sub(r"^[\s#/]+|[(\[].*", "", name.strip("\0")).strip().lower()


def names_coordinates(names: Sequence[str]) -> bool:
    plain = set(map(plain_name, names))
    return all(plain.intersection(spellings) for spellings in _SPELLINGS[:3])


def choose(names: Sequence[str]) -> list[int]:
    """The positions of x, y and z, and of the intensity and the ring if they are there."""
    if not names_coordinates(names):
        raise ValueError(f"its columns are {list(names)!r:.100}; name the coordinates x, y and z")
    plain = list(map(plain_name, names))
    found = [next((each for each in spellings if each in plain), None) for spellings in _SPELLINGS]
    for name in found:
        if name and plain.count(name) > 1:
            raise ValueError(f"it has more than one column named {name}; rename or remove the others")
    return [plain.index(name) for name in found if name]


def without_loss(values: np.ndarray, metres: slice) -> np.ndarray:
    """As f32, unless that would move the columns `metres`, as it does map coordinates."""
    with np.errstate(over="ignore"):
        narrow = np.array(values, np.float32, order="C")
    shifts = narrow[..., metres] - values[..., metres]
    is_close = (np.abs(shifts, out=shifts) <= _LARGEST_SHIFT).all()
    return narrow if is_close else np.array(values, np.float64, order="C")
