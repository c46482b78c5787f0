"""The vertices of a PLY file. Its other elements are only measured, to see that the file is whole."""

import itertools
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from driveops.data.scans import fields, stored

_HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\r|\n|\Z)")
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_TYPES |= {np.dtype(code).name: code for code in (*_TYPES.values(), "i8", "u8")}


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None  # Of a list.


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]

    @property
    def scalars(self) -> list[_Property]:
        return [each for each in self.properties if each.length_dtype is None]


def read_ply(path: Path) -> np.ndarray:
    contents = path.read_bytes()
    end = _HEADER_END.search(contents)
    if end is None:
        raise ValueError("it has no end_header line; it is truncated, or no PLY file")
    encoding, elements = _read_header(stored.lines(contents[: end.start()]))
    vertices = next((each for each in elements if each.name == "vertex"), None)
    if vertices is None:
        raise ValueError("it has no element named vertex; export it as a point cloud")
    wanted = fields.choose([each.name for each in vertices.scalars])
    if vertices.rows == 0:
        return np.empty((0, 3))
    read = _read_text if encoding == "ascii" else _read_binary
    columns = read(contents[end.end() :], [each for each in elements if each.properties], vertices)
    return np.stack([columns[place] for place in wanted], axis=1, dtype=np.float64)


def _read_header(lines: Iterator[str]) -> tuple[str, list[_Element]]:
    encoding = ""
    elements: list[_Element] = []

    def dtype(name: str) -> np.dtype:
        return np.dtype(_BYTE_ORDERS[encoding] + _TYPES[name])

    for line in lines:
        match line.split():
            case ["ply"] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _BYTE_ORDERS and not encoding:
                encoding = name
            case ["element", name, rows] if encoding:
                elements.append(_Element(name, stored.count(rows, f"the number of {name:.40}"), []))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1].properties.append(_Property(name, dtype(kind)))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append(_Property(name, dtype(kind), dtype(length)))
            case _:
                raise ValueError(f"its header has {line.strip()!r:.60}, which PLY does not allow there; mend it")
    return encoding, elements


def _read_text(body: bytes, elements: list[_Element], vertices: _Element) -> list[np.ndarray]:
    """A column for each scalar property."""
    promised = sum(each.rows for each in elements)
    stored.check_count(min(promised, sum(1 for _ in stored.lines(body))), promised, "lines")
    first = sum(each.rows for each in elements[: elements.index(vertices)])
    lines = itertools.islice(stored.lines(body), first, first + vertices.rows)
    scalars = vertices.scalars
    table = stored.table(lines if scalars == vertices.properties else _without_lists(list(lines), vertices))
    stored.check_count(len(table), vertices.rows)
    stored.check_count(table.shape[1], len(scalars), "values a point")
    return [stored.as_declared(values, each.dtype) for values, each in zip(table.T, scalars, strict=True)]


def _without_lists(lines: list[str], vertices: _Element) -> list[str]:
    """A list's length comes just before it, but PCL's writer for range grids puts all lengths first in the line."""
    lists = len(vertices.properties) - len(vertices.scalars)
    for leading_lengths in (0, lists):
        rows = (_scalar_words(line.split(), vertices.properties, leading_lengths) for line in lines)
        kept = [" ".join(words) for words in itertools.takewhile(bool, rows)]
        if len(kept) == len(lines):
            return kept
    raise ValueError("its vertices' lists are not as long as they say; it is truncated or damaged")


def _scalar_words(words: list[str], properties: list[_Property], leading_lengths: int) -> list[str]:
    """Empty if the words are not one row of these properties."""
    lengths = iter(words[:leading_lengths])
    place = leading_lengths
    scalars = []
    try:
        for each in properties:
            if each.length_dtype is None:
                scalars.append(words[place])
                place += 1
            elif leading_lengths:
                place += stored.count(next(lengths, ""), each.name)
            else:
                place += 1 + stored.count(words[place], each.name)
    except (IndexError, ValueError):
        return []
    return scalars if place == len(words) else []


def _read_binary(body: bytes, elements: list[_Element], vertices: _Element) -> list[np.ndarray]:
    """A column for each scalar property."""
    start = 0
    for element in (each for each in elements if each.rows):
        columns, start = _read_even_rows(body, start, element) or _read_uneven_rows(body, start, element)
        if element is vertices:
            found = columns
    return found


def _read_even_rows(body: bytes, start: int, element: _Element) -> tuple[list[np.ndarray], int] | None:
    """The scalar columns and the element's end, if each list is as long in every row as in the first."""
    least_bytes = sum((each.length_dtype or each.dtype).itemsize for each in element.properties)
    stored.check_fits(element.rows, least_bytes, len(body) - start, f"{element.name:.40} rows")
    places, first_end = _walk_row(body, start, element)
    row_bytes = first_end - start
    end = start + element.rows * row_bytes
    if end > len(body):
        return None
    columns = []
    for each, place in zip(element.properties, places, strict=True):
        values = stored.column(body, each.length_dtype or each.dtype, place, element.rows, row_bytes)
        if each.length_dtype is None:
            columns.append(values)
        elif (values != values[0]).any():
            return None
    return columns, end


def _read_uneven_rows(body: bytes, start: int, element: _Element) -> tuple[list[np.ndarray], int]:
    all_places = array("q")
    for _ in range(element.rows):
        places, start = _walk_row(body, start, element)
        all_places.extend(places)
    by_property = np.frombuffer(all_places, np.int64).reshape(element.rows, -1).T
    columns = []
    for each, property_places in zip(element.properties, by_property, strict=True):
        if each.length_dtype is None:
            at_every_byte = stored.column(body, each.dtype, 0, len(body) - each.dtype.itemsize + 1, 1)
            columns.append(at_every_byte[property_places])
    return columns, start


def _walk_row(body: bytes, place: int, element: _Element) -> tuple[list[int], int]:
    """Where each property of the row starts, and where the row ends."""
    places = []
    for each in element.properties:
        places.append(place)
        length = 1
        if each.length_dtype is not None:
            length_end = place + each.length_dtype.itemsize
            length = int.from_bytes(body[place:length_end], "big" if each.length_dtype.str[0] == ">" else "little")
            place = length_end
        place += length * each.dtype.itemsize
    if place > len(body):
        raise ValueError(f"a list of its element {element.name:.40} runs past its end; it is truncated or damaged")
    return places, place
