"""Delimited text: any title lines, perhaps a header, perhaps a count, then a point a line."""

import csv
import itertools
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from driveops.data.scans import fields

_LONGEST_TITLE = 100  # Lines
_REMARK = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # Not a spreadsheet's error, such as #DIV/0!
_UNITS = re.compile(r"\([^()]*\)|\[[^][]*\]")
_COUNT = re.compile(r"[ \t]*[1-9][0-9]{0,19}[ \t,;]*")

_Line = tuple[int, str]  # With its number.


def read_text(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        encoding = "utf-16" if file.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    with path.open(encoding=encoding, errors="replace") as file:
        lines = ((number, line.rstrip("\n")) for number, line in enumerate(file, 1) if line.strip(' \t,;"\n'))
        head = list(itertools.islice(lines, _LONGEST_TITLE))
        if head and head[0][1].lower().startswith("ncols "):
            raise ValueError("it is an Esri grid of heights, not a list of points; export it as x, y and z")
        first, delimiter, names = _find_start([line for _, line in head])
        width = len(names or _trimmed(_split(head[first][1], delimiter)))
        # In other files a number above the points may be a title, such as a year.
        if path.suffix.lower() == ".pts" and first and _COUNT.fullmatch(head[first - 1][1]):
            first -= 1
        rows = (row for row in itertools.chain(head[first:], lines) if not _REMARK.match(row[1]))
        return _read_points(_without_counts(rows), delimiter, width, fields.choose(names) if names else range(width))


def _without_counts(rows: Iterator[_Line]) -> Iterator[_Line]:
    """A line of one whole number counts the points below it, up to the next such line."""
    count_line = None
    found = 0
    for row in rows:
        if _COUNT.fullmatch(row[1]):
            _check_count(count_line, found)
            count_line = row
            found = 0
        else:
            found += 1
            yield row
    _check_count(count_line, found)


def _check_count(count_line: _Line | None, found: int) -> None:
    if count_line is None:
        return
    number, line = count_line
    promised = int(line.strip(" \t,;"))
    if promised != found:
        raise ValueError(
            f"line {number} has only the number {promised}, but {found:,} points follow it; "
            "is the file truncated, or the count wrong?"
        )


def _read_points(rows: Iterator[_Line], delimiter: str, width: int, wanted: Sequence[int]) -> np.ndarray:
    values = array("d")
    has_commas = has_points = False
    for number, line in rows:
        cells = _split(line, delimiter)
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"line {number} has {len(cells)} values, not {width}; is it truncated, or is a delimiter stray?"
            )
        for place in wanted:
            cell = cells[place]
            has_commas |= "," in cell
            has_points |= "." in cell
            if (value := _number(cell)) is None or (has_commas and has_points):
                raise ValueError(
                    f"line {number} has {cell!r:.40}; write plain numbers, all with one kind of decimal mark"
                )
            values.append(value)
    return np.frombuffer(values).reshape(-1, len(wanted))


def _find_start(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line of points, the delimiter, and the header's names if there is one."""
    for place, line in enumerate(lines):
        for delimiter in ";\t,|: ":
            names = _trimmed(_split(_UNITS.sub("", line).lstrip("#/ "), delimiter))
            if fields.names_coordinates(names) and _begins_points(lines[place + 1 : place + 2], delimiter):
                return place + 1, delimiter, names
        for delimiter in ";\t| ,":  # Spaces before commas, which may be decimal ones.
            cells = _trimmed(_split(line, delimiter))
            if len(cells) >= 3 and all(_number(cell) is not None and not cell.endswith(",") for cell in cells):
                above = _trimmed(_split(lines[place - 1], delimiter)) if place else []
                if len(above) == len(cells) and (delimiter != " " or any(_number(cell) is not None for cell in above)):
                    raise ValueError(
                        f"{lines[place - 1]!r:.60} is neither a point nor a header that names x, y and z; mend it"
                    )
                return place, delimiter, []
    raise ValueError(
        "it has no line of three or more numbers; expected x, y and z between commas, semicolons, tabs or spaces"
    )


def _begins_points(lines: list[str], delimiter: str) -> bool:
    """Tells a header from a title that mentions the coordinates."""
    return all(
        line[0] in "#/" or any(cell and _number(cell) is not None for cell in _split(line, delimiter)) for line in lines
    )


def _split(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split() if delimiter == " " else [cell.strip() for cell in line.split(delimiter)]
    if delimiter == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"it is not delimited text ({error}); check its extension") from None
    return [cell.strip() for cell in cells]


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float | None:
    """An empty cell is a missing return."""
    try:
        return float(cell.replace(",", ".").replace("−", "-") or "nan")
    except ValueError:
        return None
