"""Working out a small CPU call once for each kind of arguments, and replaying it from then on.

Checks, plans and the packing of a launch cost several times what a small kernel does, and depend only on the *kind* of
a call: its tensors' shapes, strides and dtypes, its other arguments, and the settings.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from driveops.core import recording, shortcuts
from driveops.core.backends import choose
from driveops.core.torch_private import any_requires_grad, inlined_or_untraced, nothing_intercepts

# A recording costs as much as a dozen small calls. A size that only one scan has, in a few layers, never repays it.
CALLS_BEFORE_RECORDING = 16
MOST_KINDS = 1024

# Apart, so that ever new sizes do not push out the replays. Threads share both, and a race only repeats some work.
_calls: dict[int, int] = {}  # By the hash of the kind, which is cheaper to keep.
_replays: dict[tuple[Any, ...], recording.Replay | None] = {}

_CONSTANTS = frozenset((int, bool, str, type(None), torch.dtype))
_NUMBERS = frozenset((int, bool, float))
_SEQUENCES = frozenset((tuple, list, torch.Size))


def run(function: Callable[..., Any], arguments: tuple[Any, ...], validate: Callable[..., None] | None = None) -> Any:
    """``function(*arguments)``, which has no effect except on tensors, and lists no argument that it has written to.

    Args:
        function: The same object each time. If `validate` is given, it takes that as a keyword and calls it with the
            arguments, once it has checked them.
        validate: Checks of the values, which no replay skips.
    """
    if recording.current() is not None:  # It becomes part of its caller's replay.
        return _work_out(function, arguments, validate and functools.partial(check_values, validate))

    kind = _kind_of(function, arguments)
    replay = _replays.get(kind)
    if replay is not None:
        return replay(arguments)

    digest = hash(kind)
    calls = _calls.get(digest, 0)
    if calls >= CALLS_BEFORE_RECORDING and kind not in _replays:
        if validate is not None:
            validate(*arguments)
        arguments = _told_apart(arguments)
        result, replay = recording.record(function, arguments)
        if replay is not None:
            replay = replay if validate is None else functools.partial(_validate_and_replay, validate, replay)
            shortcuts.add(function, arguments, replay)
        _keep(_replays, kind, replay)
        _calls.pop(digest, None)  # If it is pushed out, it has to earn another recording.
        return result

    result = _work_out(function, arguments, validate)
    if kind:  # Only now is it known to pass the checks.
        _keep(_calls, digest, calls + 1)
    return result


@inlined_or_untraced
def run_operators(function: Callable[..., Any], *arguments: Any) -> Any:
    """As `run`, for a function that calls several operators. Its numbers must already have been checked.

    Only a plain call without a gradient is replayed as a whole. In any other, each operator still replays its own part.
    """
    if (replay := shortcuts.find(function, arguments)) is not None:
        return replay(arguments)
    is_plain = isinstance(arguments[0], Tensor) and nothing_intercepts(arguments, autocasts=True)
    if not is_plain or (torch.is_grad_enabled() and any_requires_grad(*arguments)) or not _runs_on_cpu(arguments):
        return function(*arguments)
    return run(function, arguments)


def check_values(check: Callable[..., None], *arguments: Any) -> None:
    """``check(*arguments)``, which may read any value, and raise or mend. A replay of the caller calls it too."""
    recorder = recording.current()
    if recorder is None:
        check(*arguments)
    else:
        recorder.add_check(check, *arguments)


def forget() -> None:
    _calls.clear()
    _replays.clear()
    shortcuts.forget()


def _validate_and_replay(validate: Callable[..., None], replay: recording.Replay, arguments: tuple[Any, ...]) -> Any:
    validate(*arguments)
    return replay(arguments)


def _runs_on_cpu(arguments: tuple[Any, ...]) -> bool:
    return arguments[0].is_cpu and choose(arguments) == "cpu"


def _work_out(function: Callable[..., Any], arguments: tuple[Any, ...], validate: Any) -> Any:
    return function(*arguments) if validate is None else function(*arguments, validate=validate)


def _kind_of(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Empty for a call that is never replayed."""
    kind: list[Any] = [function, shortcuts.circumstances()]
    for argument in arguments:
        its_type = type(argument)
        if (its_type is Tensor or its_type is Parameter) and argument.is_cpu:
            kind += (argument.dtype, argument.shape, argument.stride())
        elif its_type in _CONSTANTS:
            kind.append(argument)
        elif its_type is float:
            kind.append(argument.hex())  # As numbers, −0 would equal 0, and NaN would not equal itself.
        elif its_type in _SEQUENCES and _NUMBERS.issuperset(map(type, argument)):
            kind.append(tuple(argument))
        else:
            return ()
    return tuple(kind)


def _told_apart(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """With an alias for a tensor that comes again. A recording could not tell which argument it stands for."""
    seen = set()
    apart = []
    for argument in arguments:
        apart.append(argument.detach() if isinstance(argument, Tensor) and id(argument) in seen else argument)
        seen.add(id(argument))
    return tuple(apart)


def _keep(table: dict[Any, Any], key: Any, value: Any) -> None:
    if len(table) >= MOST_KINDS:
        table.clear()
    table[key] = value
