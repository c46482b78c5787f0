"""Keeping `torch.compile` out of code whose course depends on values."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from driveops.core import torch_private
from driveops.core.torch_private import inlined_or_untraced

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def outside_graphs(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """One graph break round the whole function, which Dynamo would otherwise compile in many pieces or unroll."""

    @inlined_or_untraced
    @functools.wraps(function)
    def uncompiled(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        if torch.compiler.is_dynamo_compiling():
            torch_private.break_graph()
        return function(*arguments, **named)

    return uncompiled
