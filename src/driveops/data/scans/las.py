"""LAS, and its compressed forms LAZ and COPC. Every point format begins with x, y, z and the intensity."""

import contextlib
import io
import json
import signal
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from driveops.data.scans import stored

_BYTES_AT_A_TIME = 1 << 22
_SHORTEST_HEADER = 227
_LAYOUT = struct.Struct("<4s92xII")  # The signature, where the points start, and how many records come before them.
_RECORD_HEADER_BYTES = 54
_LEADING_FIELDS = np.dtype([("position", "<i4", 3), ("intensity", "<u2")])

# Measured scans shrink 5 to 20 times. Regular ones shrink far more, and may, as long as the result is of a usual size.
_ALWAYS_UNPACKED_BYTES = 1 << 30
_LARGEST_RATIO = 200
_UNCHUNKED_COMPRESSOR = b"\1\0"


def read_las(path: Path) -> np.ndarray:
    size = path.stat().st_size
    with path.open("rb") as file, contextlib.ExitStack() as stack:
        header = _read_header(file, size)
        if header.point_count == 0:
            return np.empty((0, 4))
        if header.are_points_compressed:
            records = stack.enter_context(_decompressed(path, header, size))
        else:
            end = _end_of_points(header, size)
            stored.check_fits(header.point_count, header.point_format.size, end - header.offset_to_point_data)
            file.seek(header.offset_to_point_data)
            records = file
        leading = _read_leading_fields(records, header.point_count, header.point_format.size)
    stored.check_count(len(leading), header.point_count)
    points = np.empty((len(leading), 4))
    np.multiply(leading["position"], header.scales, out=points[:, :3])
    points[:, :3] += header.offsets
    points[:, 3] = leading["intensity"]
    return points


def _read_header(file: IO[bytes], size: int) -> Any:
    import laspy

    if file.read(4) != b"LASF":
        raise ValueError("it does not begin with LASF, so it is no LAS or LAZ file")
    if size < _SHORTEST_HEADER:
        raise ValueError("it ends inside its header; it is truncated")
    file.seek(0)
    _, points_start, records = _LAYOUT.unpack(file.read(_LAYOUT.size))
    # laspy would read as many records as the header counts, however short the file.
    if not max(_SHORTEST_HEADER, records * _RECORD_HEADER_BYTES) <= points_start <= size:
        raise ValueError(
            f"its header promises {records:,} records and then points from byte {points_start:,}, in {size:,} bytes; "
            "it is truncated, or the header is wrong"
        )
    file.seek(0)
    try:
        return laspy.LasHeader.read_from(io.BytesIO(file.read(points_start)))
    except Exception as error:  # It fails on a damaged header in many ways.
        raise ValueError(f"its header is damaged ({type(error).__name__}: {error!s:.120}); export it again") from None


def _end_of_points(header: Any, size: int) -> int:
    """Extended records may follow the points, and must not be taken for more of them."""
    is_followed = header.number_of_evlrs and header.offset_to_point_data < header.start_of_first_evlr < size
    return header.start_of_first_evlr if is_followed else size


def _read_leading_fields(records: IO[bytes], count: int, record_bytes: int) -> np.ndarray:
    """Fewer than `count` if the records end first."""
    kept = bytearray()
    batch = _BYTES_AT_A_TIME // record_bytes
    for done in range(0, count, batch):
        contents = records.read(min(batch, count - done) * record_bytes)
        if not contents:
            break
        kept += stored.column(contents, _LEADING_FIELDS, 0, len(contents) // record_bytes, record_bytes).tobytes()
    return np.frombuffer(kept, _LEADING_FIELDS)


@contextlib.contextmanager
def _decompressed(path: Path, header: Any, size: int) -> Iterator[IO[bytes]]:
    """The records, from a process of their own: on a damaged file lazrs may panic, abort, or ask for all memory."""
    import lazrs

    descriptions = header.vlrs.get("LasZipVlr")
    if not descriptions:
        raise ValueError("its header says that it is compressed, but not how; export it again")
    if header.point_count * header.point_format.size > max(_ALWAYS_UNPACKED_BYTES, _LARGEST_RATIO * size):
        raise ValueError(
            f"its header promises {header.point_count:,} points of {header.point_format.size} bytes in {size:,} "
            "bytes; it is damaged, or else convert it to .las"
        )
    compression = descriptions[0].record_data
    job = {
        "path": str(path),
        "lazrs_folder": str(Path(lazrs.__file__).parents[1]),
        "compression": compression.hex(),
        "start": header.offset_to_point_data,
        "count": header.point_count,
        "record_bytes": header.point_format.size,
    }
    command = [sys.executable, "-P", "-S", str(Path(__file__).with_name("laz_process.py"))]
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as complaints:
        request.write(json.dumps(job).encode())
        request.seek(0)
        with subprocess.Popen(command, stdin=request, stdout=subprocess.PIPE, stderr=complaints) as decoder:
            assert decoder.stdout is not None
            try:
                yield decoder.stdout
            except BaseException:
                decoder.kill()
                raise
        if decoder.returncode == 0:
            return
        if compression.startswith(_UNCHUNKED_COMPRESSOR):
            raise ValueError("it is compressed as by LASzip 1, which lazrs fails on; convert it with a newer laszip")
        complaints.seek(0)
        raise ValueError(_explain(complaints.read().decode(errors="replace"), decoder.returncode))


def _explain(complaints: str, status: int) -> str:
    """Status 1 comes with the process's own account, in its last line. Otherwise it died."""
    ending = signal.strsignal(-status) if status < 0 else None
    lines = complaints.strip().splitlines() or [ending or f"status {status}"]
    if status == 1:
        return f"{lines[-1]:.300}"
    return f"the LAZ decoder died ({lines[0]:.120}); its compressed points are probably damaged"
