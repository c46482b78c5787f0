import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from driveops.core import checks
from driveops.data.scans import formats, raw, text
from driveops.data.scans.fields import without_loss

READERS: dict[str, Callable[[Path], np.ndarray]] = {
    ".bin": raw.read_bin,
    ".npy": formats.read_npy,
    ".pcd": formats.read_pcd,
    ".ply": formats.read_ply,
    **dict.fromkeys((".las", ".laz"), formats.read_las),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xyz"), text.read_text),
}


def read_scan(path: str | os.PathLike[str], *, columns: int | None = None) -> Tensor:
    """The (N, F) points of a ``.bin``, ``.npy``, ``.pcd``, ``.ply``, ``.las``, ``.laz`` or delimited text file.

    Columns that have names come as x, y and z, then the intensity and the ring where the file has them. Points that
    are not finite are left out. The result is f32, or f64 if f32 would move a point by more than a millimetre.

    Args:
        columns: Values per point of a ``.bin`` file. By default KITTI's 4 and nuScenes' 5 are told apart by what the
            last one holds.
    """
    path = Path(path)
    suffix, count = path.suffix.lower(), None if columns is None else checks.integer("columns", columns, minimum=3)
    if suffix not in READERS:
        raise ValueError(f"{path}: expected a scan that ends in {', '.join(READERS)}; got {suffix or 'no extension'}")
    try:
        if path.stat().st_size == 0:
            raise ValueError("the file is empty; copy or record it again")
        with np.errstate(all="ignore"):
            points = raw.read_bin(path, count) if suffix == ".bin" else READERS[suffix](path)
            points = points[np.isfinite(points[:, :3]).all(axis=1)]
            if len(points) == 0:
                raise ValueError("it holds no finite point; check how it was exported")
            return torch.from_numpy(without_loss(points, slice(3)))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
