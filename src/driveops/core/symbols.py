"""Sizes and numbers that a compiler knows only as symbols.

A symbol for an input has an example value, and a question about it becomes a guard. One for a size that values decide,
such as a number of voxels, has none, and a plain ``if`` on it stops the compilation. Checks ask through these instead.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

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
    torch._check(condition)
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
    return not (surely(size < _MORE_THAN_ANY_SIZE) or surely(size >= _MORE_THAN_ANY_SIZE))


def fixed(numbers: Sequence[Any]) -> tuple[Any, ...]:
    """Their present values. The program is compiled again for others."""
    return tuple([_shapes().guard_scalar(number) if is_symbol(number) else number for number in numbers])


def expect_many(rows: Any) -> None:
    """Lets torch's own layers take a number of rows that values decide. It is for fake implementations.

    Batch normalisation asks whether it has no rows, or one, and would stop the compilation. Given a typical number,
    torch answers such a question from that, and has the program assert the answer. Nothing is asserted unless it is
    asked. Where torch has no such means, the caller has to write the `torch._check`.
    """
    if not isinstance(rows, torch.SymInt) or not rows.node.expr.is_Symbol or rows.node.has_hint():
        return
    for name in ("real_tensor_prop_unbacked_vals", "unbacked_var_to_val"):  # It has been renamed.
        if rows.node.expr not in getattr(rows.node.shape_env, name, [rows.node.expr]):
            getattr(rows.node.shape_env, f"set_{name}")(rows.node.expr, _TYPICAL_ROWS)
            return


def _shapes() -> Any:
    """Whatever made a symbol has imported it. Importing it with driveops would take most of a second."""
    return torch.fx.experimental.symbolic_shapes
