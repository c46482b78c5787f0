"""Finding a replay without asking each tensor for its dtype, shape, strides and dispatch keys.

Those questions are most of what a replayed call costs. So a replay that was recorded in a plain call is also kept here,
with a check in C++ that asks them all at once. Whatever misses goes the ordinary way, and finds the same replay.
"""

import copy
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, get_default_dtype, get_num_threads, is_grad_enabled
from torch.compiler import is_compiling

from driveops.core import memory_limit, settings, torch_private
from driveops.core.recording import Replay
from driveops.core.torch_private import any_requires_grad, may_autocast_on_cpu, nothing_intercepts, thread_is_plain

Arguments = tuple[Any, ...]

_MOST_KEYS = 64  # Of one function.
_MOST_FOR_A_KEY = 4  # Trying more in turn would take longer than the ordinary way.


class _Shortcut(NamedTuple):
    take_tensors: Callable[[Arguments], Arguments]
    are_alike: Callable[..., bool]
    take_constants: Callable[[Arguments], Arguments]
    constants: Arguments
    replay: Replay


_shortcuts: dict[Callable[..., Any], dict[Arguments, tuple[_Shortcut, ...]]] = {}  # By function, and then by `_key`.


def find(function: Callable[..., Any], arguments: Arguments) -> Replay | None:
    """The replay of this call, if it is a plain one that needs no graph. Any arguments may be given."""
    if is_compiling() or type(arguments[0]) is not Tensor:
        return None
    by_key = _shortcuts.get(function)
    if by_key is None or not thread_is_plain():
        return None
    for take_tensors, are_alike, take_constants, constants, replay in by_key.get(_key(arguments), ()):
        if are_alike(*take_tensors(arguments)) and take_constants(arguments) == constants:
            return replay
    return None


def add(function: Callable[..., Any], arguments: Arguments, replay: Replay) -> None:
    """Does nothing unless the call that is under way may have one."""
    needs_graph = is_grad_enabled() and any_requires_grad(*arguments)
    has_zero = any(type(each) is float and each == 0 for each in arguments)  # −0 would pass for it.
    if needs_graph or has_zero or type(arguments[0]) is not Tensor or not nothing_intercepts(arguments, autocasts=True):
        return
    take_tensors = _taking([at for at, each in enumerate(arguments) if isinstance(each, Tensor)])
    take_constants = _taking([at for at, each in enumerate(arguments) if not isinstance(each, Tensor)])
    are_alike = torch_private.likeness_check(take_tensors(arguments))
    if are_alike is None:
        return
    by_key = _shortcuts.setdefault(function, {})
    if len(by_key) >= _MOST_KEYS:
        by_key.clear()
    constants = copy.deepcopy(take_constants(arguments))  # The caller may edit a list.
    shortcut = _Shortcut(take_tensors, are_alike, take_constants, constants, replay)
    key = _key(arguments)
    by_key[key] = (shortcut, *by_key.get(key, ()))[:_MOST_FOR_A_KEY]


def forget() -> None:
    _shortcuts.clear()


def circumstances() -> Arguments:
    """All that can change a call's course besides its arguments."""
    return settings.current(), memory_limit.chosen(), get_num_threads(), get_default_dtype(), may_autocast_on_cpu()


def _key(arguments: Arguments) -> Arguments:
    return (arguments[0].numel(), circumstances(), is_grad_enabled(), *map(type, arguments))


def _taking(positions: list[int]) -> Callable[[Arguments], Arguments]:
    """`itemgetter`, which gives a tuple only for a slice or for several positions."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
