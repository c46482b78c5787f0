"""A script that writes a LAZ file's records to its standard output. `las.py` runs it, with a job on standard input.

It imports neither driveops nor NumPy, so that it starts in milliseconds.
"""

import io
import json
import sys
from typing import Any

_BYTES_AT_A_TIME = 1 << 22
_CHUNKED_COMPRESSORS = (b"\2\0", b"\3\0")
_TABLE_HEADER_BYTES = 8  # A version, then the number of chunks.

# Many times what a sound file needs.
_SPARE_MEMORY = 1 << 29
_SPARE_SECONDS = 2
_SLOWEST_BYTES_A_SECOND = 1 << 20


def decompress(path: str, compression: str, start: int, count: int, record_bytes: int) -> None:
    import lazrs

    with open(path, "rb") as file:
        source = io.BytesIO(file.read())
    size = source.seek(0, io.SEEK_END)
    _limit(_SPARE_MEMORY + 4 * size, _SPARE_SECONDS + count * record_bytes // _SLOWEST_BYTES_A_SECOND)
    description = bytes.fromhex(compression)
    end = _find_chunk_table(source, start, size) if description.startswith(_CHUNKED_COMPRESSORS) else None

    cause = "its kind of compression is unknown or damaged"
    try:
        if lazrs.LazVlr(description).item_size() != record_bytes:
            sys.exit("its header and its compression disagree on the size of a point; export it again")
        if end is None:
            cause = "its compressed points end early and have no chunk table, so it is probably truncated"
        else:
            cause = f"its compressed points are damaged, or fewer than the {count:,} that its header promises"
        source.seek(start)
        decompressor = lazrs.LasZipDecompressor(source, description)
        source.truncate(end or size)  # Or a count that is too high would make points out of the table.
        batch = _BYTES_AT_A_TIME // record_bytes
        for done in range(0, count, batch):
            records = bytearray(min(batch, count - done) * record_bytes)
            decompressor.decompress_many(records)
            sys.stdout.buffer.write(records)
    except SystemExit:
        raise
    except BaseException as error:  # A panic is no Exception.
        sys.exit(f"{cause} (lazrs: {' '.join(str(error).split()):.120})")


def _find_chunk_table(source: io.BytesIO, start: int, size: int) -> int | None:
    """The points begin with the place of the table that follows them. A writer that cannot seek leaves that out."""
    source.seek(start)
    place = int.from_bytes(source.read(8), "little")
    if not start < place <= size - _TABLE_HEADER_BYTES:
        return None
    source.seek(place + 4)
    chunks = int.from_bytes(source.read(4), "little")
    if chunks > size:
        sys.exit(f"its chunk table promises {chunks:,} chunks in {size:,} bytes; it is damaged")
    return place


def _limit(memory: int, seconds: int) -> None:
    if sys.platform == "linux":
        import resource

        for kind, most in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, 0)):
            current, ceiling = resource.getrlimit(kind)
            if current == resource.RLIM_INFINITY or most < current:
                resource.setrlimit(kind, (most, ceiling))


if __name__ == "__main__":
    job: dict[str, Any] = json.load(sys.stdin)
    sys.path.append(job.pop("lazrs_folder"))
    decompress(**job)
