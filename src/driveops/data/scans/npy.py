"""NumPy's own files."""

import tokenize
from pathlib import Path

import numpy as np

from driveops.data.scans import fields


def read_npy(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # It refuses pickles, and a shape beyond the file's end.
    except (
        ValueError,
        TypeError,
        LookupError,
        OverflowError,
        SyntaxError,
        RecursionError,
        tokenize.TokenError,
    ) as error:
        if "greater than file size" in str(error):
            raise ValueError("its header promises more than it holds; it is truncated") from None
        raise ValueError(f"it is no NumPy file of numbers ({error!s:.120}); save it again with numpy.save") from None
    if array.dtype.names:
        return _from_records(array)
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}; save numbers of shape (N, F) with F at least 3"
        )
    if array.shape[0] <= 5 < 64 < array.shape[1]:
        raise ValueError(f"its shape {array.shape} seems to have a point in each column; save its transpose")
    return np.array(array)


def _from_records(records: np.ndarray) -> np.ndarray:
    names = records.dtype.names or ()
    columns = [records[names[place]] for place in fields.choose(names)]
    if any(each.dtype.kind not in "fiu" or each.shape != records.shape for each in columns):
        raise ValueError("its coordinates and intensity must be one number a point; export it again")
    return np.stack([each.ravel() for each in columns], axis=1, dtype=np.float64)
