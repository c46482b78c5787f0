"""Checking the same shapes only once. For an operator with many arguments, the checks weigh on a small call."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MOST_REMEMBERED = 256


def by_shapes(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Remembers the results of a function that reads only the shapes, dtypes and devices of its tensors."""
    results: dict[tuple[Any, ...], Result] = {}

    @functools.wraps(function)
    def remembering(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        described: list[Any] = []
        for argument in arguments:
            kind = type(argument)
            if kind is Tensor or kind is torch.nn.Parameter:
                described += (argument.shape, argument.dtype, argument.device)  # type: ignore[attr-defined]
            elif kind is tuple or kind is list:
                described.append(tuple(argument))  # type: ignore[arg-type]
            elif argument is None:
                described.append(None)
            else:  # A fake tensor, whose sizes may be symbols.
                return function(*arguments, **named)
        try:
            result = results.get(key := tuple(described))
        except TypeError:  # Symbolic sizes again, which have no hash.
            return function(*arguments, **named)
        if result is None:
            if len(results) >= _MOST_REMEMBERED:
                results.clear()
            result = results[key] = function(*arguments, **named)
        return result

    return remembering
