"""Sizes and numbers that a compiler knows only as symbols.

A symbol for an input has an example value, and a question about it becomes a guard. One for a size that values decide,
such as a number of voxels, has none, and a plain ``if`` on it stops the compilation. Checks ask through these instead.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from driveops.core import torch_private

_TYPICAL_ROWS = 10_000
_MORE_THAN_ANY_SIZE = 2**48


def surely(condition: Any) -> bool:
    """False for what cannot be known yet. It chooses between a special path and a general one."""
    if type(condition) is not torch.SymBool and not is_dynamo_compiling():  # Dynamo shows a symbol as a plain value.
        return bool(condition)
    return _shapes().guard_or_false(condition)


def holds(condition: Any) -> bool:
    """For a check. What cannot be known yet passes, and the compiled program asserts it."""
    if type(condition) is not torch.SymBool and not is_dynamo_compiling():
        return bool(condition)
    if not _shapes().guard_or_true(condition):
        return False
    torch_private.assume(condition)
    return True


def shapes_agree(shape: Sequence[int], expected: Sequence[int]) -> bool:
    """`holds`, for two shapes being equal."""
    return len(shape) == len(expected) and all(map(holds, map(operator.eq, shape, expected)))


def surely_same_shape(shape: Sequence[int], other: Sequence[int]) -> bool:
    return len(shape) == len(other) and all(map(surely, map(operator.eq, shape, other)))


def is_symbol(number: Any) -> bool:
    """Whether a number may be another one when the compiled program runs."""
    if is_dynamo_compiling() or isinstance(number, (torch.SymInt, torch.SymFloat)):
        return not _shapes().has_static_value(number)
    return False


def is_unknown(size: Any) -> bool:
    """Whether values decide it, so that the compiler has no example."""
    # It may know a bound: a mask of a fixed shape leaves no more rows than that.
    return not (surely(size < _MORE_THAN_ANY_SIZE) and (surely(size == 0) or surely(size != 0)))


def fixed(numbers: Sequence[Any]) -> tuple[Any, ...]:
    """Their present values. The program is compiled again for others."""
    return tuple([_shapes().guard_scalar(number) if is_symbol(number) else number for number in numbers])


def expect_many(rows: Any) -> None:
    """Lets torch's own layers take a number of rows that values decide. It is for fake implementations.

    Batch normalisation asks whether it has no rows, or one, and would stop the compilation. Given a typical number,
    torch answers such a question from that, and has the program assert the answer. Nothing is asserted unless it is
    asked.
    """
    if isinstance(rows, torch.SymInt) and is_unknown(rows):
        torch_private.assume_when_asked(rows, _TYPICAL_ROWS)


def _shapes() -> Any:
    """Whatever made a symbol has imported it. Importing it with driveops would take most of a second."""
    return torch.fx.experimental.symbolic_shapes
