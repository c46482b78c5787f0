"""Keeping Dynamo out of code that it must not trace. torch's public decorators would import it, which takes seconds."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_frames: Any = torch._C._dynamo.eval_frame
_SKIP_WITH_CALLEES = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP)


def untraced(function: Function) -> Function:
    """When Python calls `function`, neither it nor anything that it calls is compiled. It costs nothing at run time.

    After a graph break, Dynamo otherwise compiles every function that is called, also from within torch's dispatcher.
    It can still inline `function` into a graph.
    """
    _frames.set_code_exec_strategy(function.__code__, _SKIP_WITH_CALLEES)
    return function


def constant(function: Function) -> Function:
    """Dynamo calls `function` as it traces, and keeps the result. The arguments must be plain values."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function
