"""Small loops over a row of elements, and steps that many such loops take."""

from driveops.core.plan import FLOATS_PER_LINE
from driveops.cpu.kernel import inline
from driveops.cpu.vector import Buffer, Vector, lanes, load, prefetch, splat, store, where


@inline
def fill_row(row: Buffer, value: float, width: int) -> None:
    for i in range(0, width, lanes(row)):
        store(row, i, splat(row, value), width - i)


@inline
def copy_row(source: Buffer, target: Buffer, width: int) -> None:
    """Also converts between half types and f32."""
    for i in range(0, width, lanes(source)):
        store(target, i, load(source, i, width - i), width - i)


@inline
def add_row(source: Buffer, target: Buffer, width: int) -> None:
    for i in range(0, width, lanes(source)):
        store(target, i, load(target, i, width - i) + load(source, i, width - i), width - i)


@inline
def prefetch_row(row: Buffer, width: int) -> None:
    """The row may lie anywhere, also outside its buffer."""
    for i in range(0, width, FLOATS_PER_LINE):
        prefetch(row, i)


@inline
def larger(best: Vector, value: Vector) -> Vector:
    """The maximum, in which NaN beats everything."""
    return where((value > best) | (value != value), value, best)


@inline
def is_maximum(value: Vector, maximum: Vector) -> Vector:
    """Whether one of the values that `maximum` was taken over attains it. NaN beats everything, but equals nothing."""
    return (value == maximum) | (value != value)


@inline
def without_lowest_bit(bits: int) -> int:
    """For visiting the lanes of `flag_bits` in turn."""
    return bits & (bits - 1)
