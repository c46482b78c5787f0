"""The most that one buffer may take, when a number decides its size and not only the size of an input."""

import math
import numbers
import os

_VARIABLE = "DRIVEOPS_MEMORY_LIMIT"
_DEFAULT_GIB = 16

_gib: float | None = None


def set_memory_limit(gib: float | None) -> None:
    """Sets, for this process, the size from which a buffer is refused with a `ValueError` instead of being allocated.

    Args:
        gib: In GiB. `math.inf` lifts the limit, and None returns to DRIVEOPS_MEMORY_LIMIT, or else to 16.
    """
    global _gib
    if gib is not None and (isinstance(gib, bool) or not isinstance(gib, numbers.Real)):
        raise TypeError(f"gib must be a number or None, got {gib!r}")
    if gib is not None and not gib > 0:
        raise ValueError(f"gib must be positive, got {gib}")
    _gib = None if gib is None else float(gib)


def chosen() -> float | None:
    """None until it has been set or needed. Unlike `in_gib`, this never raises."""
    return _gib


def in_gib() -> float:
    global _gib
    if _gib is None:
        _gib = _from_environment()
    return _gib


def _from_environment() -> float:
    text = os.environ.get(_VARIABLE) or _DEFAULT_GIB
    try:
        gib = float(text)
    except ValueError:
        gib = math.nan
    if not gib > 0:
        raise ValueError(f"{_VARIABLE} must be a positive number of GiB, got {text!r}")
    return gib
