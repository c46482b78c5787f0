"""The formats that other libraries read for us. Each checks that the file holds what its header promises."""

import codecs
import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from driveops.data.scans.fields import from_records

_POINTS_AT_A_TIME = 1 << 16
_LAS_LAYOUT_AT, _LAS_RECORD_BYTES = 96, 54


def read_npy(path: Path) -> np.ndarray:
    with _reading("NumPy file of numbers"):
        array = np.lib.format.open_memmap(path, mode="r")  # It refuses pickles, and a shape beyond the file's end.
    if array.dtype.names:
        return from_records(array)
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}; save numbers of shape (N, F) with F at least 3"
        )
    if array.shape[0] <= 5 < 64 < array.shape[1]:
        raise ValueError(f"its shape {array.shape} seems to have a point in each column; save its transpose")
    return np.array(array)


def read_pcd(path: Path) -> np.ndarray:
    contents = _contents(path, rb"[\r\n]DATA\s+ascii", rb"[\r\n]POINTS\s+(\d+)", least_bytes=1 / 64)
    with _reading("PCD file"):
        from pypcd4 import PointCloud

        cloud = PointCloud.from_fileobj(contents)
    _check_count(cloud.pc_data.size, cloud.metadata.points)
    return from_records(cloud.pc_data)


def read_ply(path: Path) -> np.ndarray:
    contents = _contents(path, rb"[\r\n]format\s+ascii", rb"[\r\n]element\s+\w+\s+(\d+)", least_bytes=1)
    with _reading("PLY file with vertices"):
        from plyfile import PlyData

        records = PlyData.read(contents)["vertex"].data
    return from_records(records)


def read_las(path: Path) -> np.ndarray:
    with _reading("LAS or LAZ file"):
        import laspy

        # It would read as many records as the header counts, however short the file.
        points_start, records = np.fromfile(path, "<u4", count=2, offset=_LAS_LAYOUT_AT).tolist()
        if not records * _LAS_RECORD_BYTES <= points_start <= path.stat().st_size:
            raise ValueError("its header promises more than it holds")
        # The parallel decompressor aborts the process on some damaged files.
        with laspy.open(path, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as file:
            if file.header.are_points_compressed:
                import lazrs  # noqa: F401 (without it, laspy would blame the file)
            promised, chunks = file.header.point_count, file.chunk_iterator(_POINTS_AT_A_TIME)
            parts = [np.stack((each.x, each.y, each.z, each.intensity), axis=1) for each in chunks]
    points = np.concatenate([np.empty((0, 4)), *parts])
    _check_count(len(points), promised)
    return points


def _contents(path: Path, is_text: bytes, counts: bytes, least_bytes: float) -> io.BytesIO:
    """The libraries allocate whatever a header asks for, and trip over marks, blank lines and extra spaces in text."""
    contents = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if contents.startswith(b"ply"):  # Comments name files and people, and the library takes only ASCII.
        header, end, body = contents.partition(b"end_header")
        contents = header.decode("ascii", errors="ignore").encode() + end + body
    for promised in re.findall(counts, contents[:65_536]):
        if int(promised) * least_bytes > len(contents):
            raise ValueError(f"its header promises {int(promised):,} points in {len(contents):,} bytes; copy it again")
    if re.search(is_text, contents[:65_536]):
        contents = b"".join(b" ".join(line.split()) + b"\n" for line in contents.splitlines() if line.strip())
    return io.BytesIO(contents)


def _check_count(found: int, promised: int) -> None:
    if found != promised:
        raise ValueError(f"its header promises {promised:,} points, but it holds {found:,}; copy or export it again")


@contextlib.contextmanager
def _reading(kind: str) -> Iterator[None]:
    """The libraries fail on a damaged file in many ways."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except ImportError as error:
        raise ValueError(f"reading it needs {error.name}; install that, or driveops with the extra [formats]") from None
    except (PermissionError, IsADirectoryError):
        raise
    except Exception as error:
        cause = f"{' '.join(str(error).split()) or type(error).__name__:.120}"
        raise ValueError(f"it is no whole {kind} ({cause}); is it truncated? Copy or export it again") from None
