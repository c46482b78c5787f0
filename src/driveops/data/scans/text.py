"""Delimited text: any title lines, perhaps a header, then a point a line."""

import csv
import re
from array import array
from pathlib import Path

import numpy as np

from driveops.data.scans import fields

_LONGEST_TITLE = 100  # Lines
_REMARK = re.compile(r"\s*(//|#(?!N/A|[A-Z/0]+[!?]))")  # Not a spreadsheet's error, such as #DIV/0!
_UNITS = re.compile(r"\s*(\([^)]*\)|\[[^]]*\])")


def read_text(path: Path) -> np.ndarray:
    contents = path.read_bytes()
    decoded = contents.decode("utf-16" if contents[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n|\r|\n", decoded), 1) if line.strip(' \t,;"')]
    first, delimiter, names = _find_start([line for _, line in lines[:_LONGEST_TITLE]])
    rows = [(number, line) for number, line in lines[first:] if not _REMARK.match(line)]
    width = len(names or _trimmed(_split(rows[0][1], delimiter)))
    wanted, values, marks = fields.choose(names) if names else range(width), array("d"), set()
    for number, line in rows:
        cells = _split(line, delimiter)
        if len(cells) < width or any(cells[width:]):
            raise ValueError(
                f"line {number} has {len(cells)} values, not {width}; is it truncated, or is a delimiter stray?"
            )
        for cell in (cells[place] for place in wanted):
            marks |= {",", "."} & set(cell)
            if (value := _number(cell)) is None or len(marks) > 1:
                raise ValueError(
                    f"line {number} has {cell!r:.40}; write plain numbers, all with one kind of decimal mark"
                )
            values.append(value)
    return np.frombuffer(values).reshape(-1, len(wanted))


def _find_start(lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line of points, the delimiter, and the header's names if there is one."""
    for place, line in enumerate(lines):
        for delimiter in ";\t, ":
            names = _trimmed(_split(_UNITS.sub("", line).lstrip("#/ "), delimiter))
            if fields.names_coordinates(names) and _begins_points(lines[place + 1 : place + 2], delimiter):
                return place + 1, delimiter, names
        for delimiter in ";\t ,":  # Spaces before commas, which may be decimal ones.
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
    try:
        cells = next(
            csv.reader(
                [" ".join(line.split()) if delimiter == " " else line], delimiter=delimiter, skipinitialspace=True
            )
        )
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
