"""Stand-ins for kinds of object that other libraries export."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.operator import OPERATORS


def missing(library: str, name: str) -> type:
    """A class, so that it can be imported in the place of a function, a module class or an autograd function."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError(f"driveops does not supply {library}.{name}")

    return type(name, (), {"__new__": refuse, "apply": staticmethod(refuse)})


def function_class(name: str, function: Callable[..., Any]) -> type:
    """What callers use of a `torch.autograd.Function`."""
    return type(name, (), {"apply": staticmethod(function)})


def gradients(operator: str, grad: Tensor, *arguments: Any, needed: list[bool]) -> list[Tensor]:
    """For an extension's backward function, which has no graph to follow."""
    found: list[Tensor] = OPERATORS[f"{operator}_backward"].call(grad.detach(), *arguments, needed)
    return found


def gradients_by_autograd(function: Callable[..., Tensor], grad: Tensor, *arguments: Tensor, of: int) -> list[Tensor]:
    """As `gradients`, for a function with no backward operator of its own: those of its first `of` arguments."""
    with torch.inference_mode(False), torch.enable_grad():
        tensors = [each.clone() if each.is_inference() else each.detach() for each in arguments]
        inputs = [each.requires_grad_() for each in tensors[:of]]
        output = function(*tensors)
        checks.shape("grad", grad, tuple(output.shape), "of the output")
        return list(torch.autograd.grad(output, inputs, grad))


def deprecated(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def warning(*arguments: Any, **named: Any) -> Any:
        warnings.warn(f"{name} is deprecated; use {function.__name__}", DeprecationWarning, stacklevel=2)
        return function(*arguments, **named)

    return warning
