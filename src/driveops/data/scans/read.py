import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from driveops.core import checks
from driveops.data.files import check_is_file, printable
from driveops.data.scans import las, npy, pcd, ply, raw, text
from driveops.data.scans.fields import without_loss

READERS: dict[str, Callable[[Path], np.ndarray]] = {
    ".bin": raw.read_bin,
    ".npy": npy.read_npy,
    ".pcd": pcd.read_pcd,
    ".ply": ply.read_ply,
    **dict.fromkeys((".las", ".laz"), las.read_las),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".xyz", ".asc", ".pts"), text.read_text),
}

# How files begin that are found under a scan's name: what each is, and the extensions that are right for it.
_SIGNATURES: dict[tuple[bytes, ...], tuple[str, tuple[str, ...]]] = {
    (b"\x93NUMPY",): ("a NumPy file; name it .npy", (".npy",)),
    (b"# .PCD", b"VERSION "): ("a PCD file; name it .pcd", (".pcd",)),
    (b"ply\n", b"ply\r"): ("a PLY file; name it .ply", (".ply",)),
    (b"LASF",): ("a LAS or LAZ file; name it .las", (".las", ".laz")),
    (b"CCB2",): ("in CloudCompare's own format; export it from there as .ply or .las", ()),
    (b"PK\3\4", b"\x1f\x8b\x08\0", b"\x1f\x8b\x08\x08"): ("a zip or gzip archive; unpack it", ()),
    (b"version https://git-lfs",): ("a Git LFS pointer; fetch the scan with git lfs pull", ()),
}


def read_scan(path: str | os.PathLike[str], *, columns: int | None = None) -> Tensor:
    """The (N, F) points of a ``.bin``, ``.npy``, ``.pcd``, ``.ply``, ``.las``, ``.laz`` or delimited text file.

    Columns that have names come as x, y and z, then the intensity and the ring where the file has them. Points that
    are not finite are left out. The result is f32, or f64 if f32 would move a point by more than a millimetre.

    Args:
        columns: Values per point of a ``.bin`` file. It is needed unless the values clearly are in KITTI's 4 columns
            or nuScenes' 5.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    count = None if columns is None else checks.integer("columns", columns, minimum=3)
    if suffix not in READERS:
        found = suffix or "no extension"
        raise ValueError(printable(f"{path}: expected a scan that ends in {', '.join(READERS)}; got {found}"))
    check_is_file(path)
    try:
        with np.errstate(all="ignore"):
            points = _read(path, suffix, count)
            are_finite = np.isfinite(points[:, :3]).all(axis=1)
            if not are_finite.any():
                raise ValueError("it holds no finite point; check how it was exported")
            return torch.from_numpy(without_loss(points if are_finite.all() else points[are_finite], slice(3)))
    except ValueError as error:
        raise ValueError(printable(f"{path}: {error}")) from None


def _read(path: Path, suffix: str, columns: int | None) -> np.ndarray:
    with path.open("rb") as file:
        beginning = file.read(32)
    if not beginning:
        raise ValueError("the file is empty; copy or record it again")
    if suffix == ".bin":  # Its reader could take any bytes for numbers.
        _check_signature(beginning, suffix)
        return raw.read_bin(path, columns)
    try:
        with warnings.catch_warnings(action="ignore"):
            return READERS[suffix](path)
    except ImportError as error:
        raise ValueError(f"reading it needs {error.name}; install driveops with the extra [formats]") from None
    except ValueError:
        _check_signature(beginning, suffix)
        raise


def _check_signature(beginning: bytes, suffix: str) -> None:
    for signatures, (description, suffixes) in _SIGNATURES.items():
        if beginning.startswith(signatures) and suffix not in suffixes:
            raise ValueError(f"it is {description}")
