"""The vocabulary of CPU kernels: buffers, and vectors as wide as the machine's registers.

These are declarations. `driveops.cpu.compiler` gives them their machine code, and is imported (with Numba, which is
slow to import) only when a kernel is not in the cache.

Half types are widened to f32 by every read and rounded by every write, so one kernel body serves all dtypes.
"""
# mypy: disable-error-code="empty-body"

from typing import Any, TypeVar

Value = TypeVar("Value", "Vector", float)


class Buffer:
    """A tensor's memory as a flat array. ``buffer + n`` is the buffer that starts n elements later.

    Indices are checked only under DRIVEOPS_CHECK_BOUNDS=1.
    """

    def __getitem__(self, index: int) -> Any: ...
    def __setitem__(self, index: int, value: float) -> None: ...
    def __add__(self, elements: int) -> "Buffer": ...


class Vector:
    """Lanes of floats, or of flags after a comparison. A scalar operand is cast to the lanes' type and repeated.

    Arithmetic is IEEE's, operation by operation: nothing is reassociated or fused except by `fma`.
    """

    def __add__(self, other: "Vector | float") -> "Vector": ...
    def __sub__(self, other: "Vector | float") -> "Vector": ...
    def __mul__(self, other: "Vector | float") -> "Vector": ...
    def __truediv__(self, other: "Vector | float") -> "Vector": ...
    def __lt__(self, other: "Vector | float") -> "Vector": ...
    def __le__(self, other: "Vector | float") -> "Vector": ...
    def __gt__(self, other: "Vector | float") -> "Vector": ...
    def __ge__(self, other: "Vector | float") -> "Vector": ...
    def __eq__(self, other: "Vector | float") -> "Vector": ...  # type: ignore[override]
    def __ne__(self, other: "Vector | float") -> "Vector": ...  # type: ignore[override]
    def __and__(self, other: "Vector") -> "Vector": ...
    def __or__(self, other: "Vector") -> "Vector": ...


def lanes(buffer: Buffer) -> int:
    """How many of this buffer's elements a vector holds; a constant."""


def panel_width(buffer: Buffer) -> int:
    """How many of this buffer's elements a panel, the few vectors of one micro-kernel row, holds; a constant."""


def load(buffer: Buffer, index: int, count: int = ..., fill: float = 0.0) -> Vector:
    """The vector at `index`. Given `count`, lanes from that one on are `fill`; it may be any integer."""


def store(buffer: Buffer, index: int, vector: Vector, count: int = ...) -> None:
    """Writes all the vector's lanes at `index`, or at most `count`. An integer buffer takes whole numbers only."""


def clear(buffer: Buffer, count: int) -> None:
    """Zeroes the first `count` elements with `memset`, which for long runs spares reading the memory first."""


def load_strided(buffer: Buffer, index: int, stride: int, count: int) -> Vector:
    """Elements `stride` apart. Lanes from `count` on repeat the last one; `count` is at least 1."""


def load_triples(buffer: Buffer, index: int, stride: int) -> tuple[Vector, Vector, Vector]:
    """The first, second and third elements of rows that are `stride` apart. It also reads each row's fourth."""


def load_like(buffer: Buffer, index: int, like: Vector) -> Vector:
    """As many elements from `index` on as `like` has lanes."""


def first_half(vector: Vector) -> Vector:
    """A vector of half as many lanes."""


def zero_panel(buffer: Buffer) -> Vector:
    """A panel of zeros of the type that `buffer` is computed in."""


def splat(buffer: Buffer, value: float) -> Vector:
    """`value` in every lane of the type that `buffer` is computed in."""


def lane_numbers(buffer: Buffer) -> Vector:
    """0, 1, 2 and so on, in the type that `buffer` is computed in."""


def splat_index(buffer: Buffer, value: int) -> Vector:
    """An integer in as many lanes as `buffer`'s vectors have. It can only be chosen by `where`, and stored."""


def cast(like: Buffer | float, value: float) -> float:
    """`value` in the type that `like` is computed in. Numba would widen f32 to f64 on meeting an int or a literal."""


def truncate(value: float) -> int:
    """The whole part of a value that is known to fit 64 bits."""


def fma(a: Vector, b: Vector | float, c: Vector) -> Vector:
    """a·b + c, rounded once where the machine can."""


def steps_at_once(factors: Buffer) -> int:
    """How many steps of a matrix product's depth one instruction takes: 2 of bf16, and otherwise 1; a constant.

    Such steps lie side by side in memory, element by element. Only `packing.factor_dtype` may choose bf16.
    """


def store_step(factors: Buffer, step: int, pitch: int, column: int, vector: Vector) -> None:
    """Writes part of a row of a (depth, pitch) matrix. Of steps that lie side by side, the first clears the second."""


def load_steps(factors: Buffer, index: int, like: Vector) -> Vector:
    """`steps_at_once` rows of as many columns as `like` has lanes, for `multiply_steps` alone."""


def multiply_steps(right: Vector, left: Buffer, index: int, total: Vector) -> Vector:
    """`total` + each of the rows in `right` times its own element of `left`, from `index` on."""


def floor(value: Value) -> Value:
    """The largest whole number that is not above the value, still as a float."""


def absolute(vector: Vector) -> Vector:
    """Without its sign."""


def exp(vector: Vector) -> Vector:
    """Within a few roundings. What would be subnormal is 0, and what is above half the largest float is infinite."""


def log1p(vector: Vector) -> Vector:
    """ln(1 + x), within a few roundings, for x of at least −1."""


def where(flags: Vector, if_set: Vector | float, otherwise: Vector | float) -> Vector:
    """Chooses lane by lane. At least one of the two choices is a vector."""


def sum_lanes(vector: Vector) -> float:
    """The sum of the lanes, always in the same order."""


def max_lanes(vector: Vector) -> float:
    """The largest of lanes that hold no NaN."""


def flag_bits(flags: Vector) -> int:
    """An integer whose bit i is lane i."""


def lowest_bit(bits: int) -> int:
    """The position of the lowest set bit."""


def count_bits(bits: int) -> int:
    """How many bits are set."""


def deinterleave(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """The even lanes and the odd lanes of two vectors laid end to end."""


def interleave(*vectors: Vector) -> Vector:
    """One wide vector: lane 0 of each, then lane 1 of each, and so on."""


def shift_in(previous: Vector, vector: Vector) -> Vector:
    """The last lane of `previous`, then all but the last of `vector`."""


def transpose_block(source: Buffer, source_stride: int, target: Buffer, target_stride: int) -> None:
    """Transposes, in registers, a square whose side is ``lanes(source)``. Both buffers are computed in one type."""


def prefetch(buffer: Buffer, index: int) -> None:
    """Starts fetching a cache line. The index may lie anywhere."""
