from typing import Any, NamedTuple

from driveops.cpu.kernel import inline
from driveops.cpu.vector import Vector, load, store, where


class Epilogue(NamedTuple):
    """What becomes of the sums. The output and the residual are (pixels, Cout)."""

    output: Any
    bias: Any
    residual: Any
    has_residual: bool
    relu: bool


@inline
def finish(epilogue: Epilogue, sums: Vector, at: int, channel: int, count: int) -> None:
    """Writes up to `count` elements of the output from index `at`, which is that `channel` of a pixel."""
    values = sums + load(epilogue.bias, channel, count)
    if epilogue.has_residual:
        values += load(epilogue.residual, at, count)
    if epilogue.relu:
        values = where(values < 0, 0.0, values)  # NaN stays.
    store(epilogue.output, at, values, count)
