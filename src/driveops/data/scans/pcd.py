"""The Point Cloud Library's format, in every version. Fields named `_` are padding."""

import itertools
import re
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from driveops.data.scans import fields, stored

_HEADER_END = re.compile(rb"[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(\r\n|\r|\n|\Z)", re.IGNORECASE)
_TYPES = {kind + size: np.dtype(f"<{kind.lower()}{size}") for kind in "IU" for size in "1248"}
_TYPES |= {"F4": np.dtype("<f4"), "F8": np.dtype("<f8")}
_LZF_SIZES = struct.Struct("<II")  # Packed, then unpacked.
_LZF_BEST_RATIO = 88  # Its longest match turns 3 bytes into 264.


class _Field(NamedTuple):
    name: str
    dtype: np.dtype
    length: int  # Numbers a point.

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.length


def read_pcd(path: Path) -> np.ndarray:
    contents = path.read_bytes()
    end = _HEADER_END.search(contents)
    if end is None:
        raise ValueError("it has no DATA line, which ends a PCD header; it is truncated, or no PCD file")
    header = {key.upper(): words for key, *words in map(str.split, stored.lines(contents[: end.start()]))}
    encoding = end[1].decode().lower()
    if encoding not in _ENCODINGS:
        raise ValueError(f"its header gives DATA as {encoding!r:.40}; expected ascii, binary or binary_compressed")
    layout = _fields(header)
    points = _point_count(header)
    if points == 0:
        return np.empty((0, 3))
    columns = _ENCODINGS[encoding](contents[end.end() :], layout, points)
    return np.stack(columns, axis=1, dtype=np.float64)


def _fields(header: dict[str, list[str]]) -> list[_Field]:
    """Early versions say COLUMNS, and leave out the lines that would describe one f32 a field."""
    names = header.get("FIELDS") or header.get("COLUMNS")
    if not names:
        raise ValueError("its header has no FIELDS line; export it again")

    def for_each_field(key: str, default: str) -> list[str]:
        words = header.get(key, [default] * len(names))
        if len(words) != len(names):
            raise ValueError(f"its header has {len(names)} FIELDS, but {len(words)} values of {key}; mend it")
        return words

    kinds = for_each_field("TYPE", "F")
    sizes = for_each_field("SIZE", "4")
    lengths = for_each_field("COUNT", "1")
    layout = []
    for name, kind, size, length in zip(names, kinds, sizes, lengths, strict=True):
        dtype = _TYPES.get(kind.upper() + size)
        if dtype is None:
            raise ValueError(f"its field {name:.40} has TYPE {kind:.9} and SIZE {size:.9}, which is no PCD number")
        layout.append(_Field(name, dtype, _length(name, length)))
    return layout


def _length(name: str, word: str) -> int:
    """Where fields are listed out of their order in memory, as in PointXYZINormal, PCL pads backwards."""
    if name == "_" and word.startswith("-"):
        return -stored.count(word[1:], "COUNT")
    return stored.count(word, "COUNT")


def _point_count(header: dict[str, list[str]]) -> int:
    def number(key: str) -> int:
        return stored.count(header[key][0], key)

    if header.get("POINTS"):
        return number("POINTS")
    if not header.get("WIDTH"):
        raise ValueError("its header has neither POINTS nor WIDTH; export it again")
    return number("WIDTH") * (number("HEIGHT") if header.get("HEIGHT") else 1)


def _wanted(layout: list[_Field], extents: list[int]) -> list[tuple[np.dtype, int]]:
    """The type of each field that we keep, and its start if each field takes up its extent."""
    starts = [0, *itertools.accumulate(extents)]
    names = [field.name if field.length == 1 else f"{field.length} × {field.name}" for field in layout]
    places = fields.choose(names)
    if any(starts[place] < 0 or starts[place + 1] > starts[-1] for place in places):
        raise ValueError("a negative COUNT in its header puts a field outside the point; export it again")
    return [(layout[place].dtype, starts[place]) for place in places]


def _without_padding(layout: list[_Field]) -> list[_Field]:
    return [field for field in layout if field.name != "_"]


def _read_text(body: bytes, layout: list[_Field], points: int) -> list[np.ndarray]:
    table = stored.table(stored.lines(body))
    stored.check_count(len(table), points)
    for candidate in (layout, _without_padding(layout)):  # Writers differ on whether padding is written.
        lengths = [field.length for field in candidate]
        if sum(lengths) == table.shape[1]:
            return [stored.as_declared(table[:, start], dtype) for dtype, start in _wanted(candidate, lengths)]
    raise ValueError(f"its header promises {sum(lengths):,} values a point, but its lines have {table.shape[1]:,}")


def _read_binary(body: bytes, layout: list[_Field], points: int) -> list[np.ndarray]:
    sizes = [field.size for field in layout]
    stored.check_fits(points, sum(sizes), len(body))
    return [stored.column(body, dtype, start, points, sum(sizes)) for dtype, start in _wanted(layout, sizes)]


def _read_compressed(body: bytes, layout: list[_Field], points: int) -> list[np.ndarray]:
    """Unpacked, the body has one field of every point, then the next field."""
    if len(body) < _LZF_SIZES.size:
        raise ValueError("it ends after its header; it is truncated")
    packed_size, size = _LZF_SIZES.unpack_from(body)
    packed = body[_LZF_SIZES.size : _LZF_SIZES.size + packed_size]
    stored.check_count(len(packed), packed_size, "compressed bytes")
    for candidate in (layout, _without_padding(layout)):
        sizes = [field.size * points for field in candidate]
        if sum(sizes) == size:
            wanted = _wanted(candidate, sizes)
            unpacked = _unpack(packed, size)
            return [np.frombuffer(unpacked, dtype, points, start) for dtype, start in wanted]
    raise ValueError(f"its header promises {points:,} points in {sum(sizes):,} bytes, but they unpack to {size:,}")


def _unpack(packed: bytes, size: int) -> bytes:
    import lzf

    try:
        unpacked = lzf.decompress(packed, size) if size <= _LZF_BEST_RATIO * len(packed) else None
    except ValueError:
        unpacked = None
    if unpacked is None or len(unpacked) != size:
        raise ValueError(f"its compressed points do not unpack to the {size:,} bytes that it promises; it is damaged")
    return unpacked


_ENCODINGS = {
    "ascii": _read_text,
    "binary": _read_binary,
    "binary_compressed": _read_compressed,
    "binaryscompressed": _read_compressed,  # A spelling of pypcd's.
}
