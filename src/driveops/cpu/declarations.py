"""What a kernel's source is written with, and what both the launcher and the compiler must know of it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

# Functions that kernels may call, and whether each is always inlined.
HELPERS: dict[Callable[..., Any], bool] = {}


class Share(NamedTuple):
    """A kernel's first argument: one core's part of the plan."""

    start: int
    stop: int
    tile: int


class Scratch(NamedTuple):
    """An argument that reaches each share as its own uninitialised buffer of `size` elements."""

    size: int
    dtype: torch.dtype


def inline(function: Function) -> Function:
    """Lets kernels call `function`, whose code is placed in the caller."""
    HELPERS[function] = True
    return function


def helper(function: Function) -> Function:
    """Lets kernels call `function`, which is too large to be worth inlining."""
    HELPERS[function] = False
    return function
