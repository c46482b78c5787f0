"""Rows as a header describes them. Nothing is allocated on a header's word alone."""

import io
from collections.abc import Iterable, Iterator

import numpy as np


def count(word: str, name: str) -> int:
    if not (word.isdecimal() and len(word) <= 20):
        raise ValueError(f"its header gives {name} as {word!r:.40}; expected a whole number")
    return int(word)


def check_fits(rows: int, row_bytes: int, available: int, name: str = "points") -> None:
    if rows * row_bytes > available:
        raise ValueError(
            f"its header promises {rows:,} {name} of {row_bytes:,} bytes, but only {available:,} bytes are left; "
            "it is truncated, or the header is wrong"
        )


def check_count(found: int, promised: int, name: str = "points") -> None:
    if found != promised:
        cause = "it is truncated, or the header is wrong" if found < promised else "mend the header"
        raise ValueError(f"its header promises {promised:,} {name}, but it holds {found:,}; {cause}")


def column(contents: bytes, dtype: np.dtype | str, start: int, rows: int, row_bytes: int) -> np.ndarray:
    """A view of (rows,) numbers that lie `row_bytes` apart."""
    if rows == 0:
        return np.empty(0, dtype)
    return np.ndarray(rows, dtype, contents, start, (row_bytes,))


def lines(contents: bytes) -> Iterator[str]:
    """Those that are not blank."""
    return (line for line in io.TextIOWrapper(io.BytesIO(contents), "utf-8-sig", "replace") if line.strip())


def table(rows: Iterable[str]) -> np.ndarray:
    """(rows, values) from lines of numbers between spaces."""
    try:
        return np.loadtxt(rows, ndmin=2)
    except ValueError as error:
        cause = str(error).partition("; use")[0].rstrip(".")  # The rest is advice for NumPy's caller.
        raise ValueError(f"among its points, {cause:.200}; it is truncated or damaged there") from None


def as_declared(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A writer prints an f32 with just enough digits, so rounding to f32 gives back the number that it had."""
    return values.astype(dtype) if dtype.kind == "f" else values
