"""Checking the same shapes, and working out the same geometry, only once. Both weigh on a small call."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from driveops.core.plan import cached

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MOST_REMEMBERED = 256


def by_numbers(function: Callable[..., Result]) -> Callable[..., Result]:
    """Remembers the results of a function of checked integers and tuples of them, unless they may be symbols."""
    remembered = cached(function)

    @functools.wraps(function)
    def remembering(*arguments: Any) -> Result:
        if is_dynamo_compiling():
            return function(*arguments)
        try:
            return remembered(*arguments)
        except TypeError:  # A symbol has no hash.
            return function(*arguments)

    return remembering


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
