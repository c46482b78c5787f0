"""Giving another library's module other methods, while it stays the same object and can still be pickled."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn


def mix_in(module: nn.Module, mixin: type) -> None:
    kind: type = type(module)
    module.__class__ = _subclass(mixin, kind)


def forward_owner(kind: type) -> type:
    """The class whose `forward` it has. What a subclass does in one of its own is unknown."""
    return next(each for each in kind.__mro__ if "forward" in vars(each))


def full_name(kind: type) -> str:
    """Other libraries' classes are known by this, so that none need be imported."""
    return f"{kind.__module__}.{kind.__name__}"


def picklable_subclass(
    bases: tuple[type, ...], members: dict[str, Any], blank: Callable[..., Any], arguments: tuple[type, ...]
) -> type:
    """It has the name of its last base. Pickle cannot import it, and gets an instance from `blank(*arguments)`."""

    def reduce(self: nn.Module, _: int) -> tuple[Any, ...]:
        return blank, arguments, self.__getstate__()

    return type(bases[-1].__name__, bases, members | {"__reduce_ex__": reduce})


@functools.cache
def _subclass(mixin: type, kind: type) -> type:
    return picklable_subclass((mixin, kind), {"__module__": mixin.__module__}, _blank, (mixin, kind))


def _blank(mixin: type, kind: type) -> Any:
    """Pickles name this function and the mixin, so both must stay."""
    return object.__new__(_subclass(mixin, kind))
