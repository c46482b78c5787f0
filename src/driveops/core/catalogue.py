"""The public operators, and the registered ones that they are made of. `driveops info` and the manual show it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from driveops.core.operator import Operator


class Entry(NamedTuple):
    """One public function.

    Attributes:
        main: The operator that does most of the work.
        helpers: The others that the function may call, such as those that make its indices.
    """

    function: Callable[..., Any]
    main: Operator
    helpers: tuple[Operator, ...]

    @property
    def family(self) -> str:
        return self.function.__module__.removeprefix("driveops.ops.").partition(".")[0]


CATALOGUE: dict[str, Entry] = {}


def publish(*functions: Callable[..., Any], main: Operator, helpers: tuple[Operator, ...] = ()) -> None:
    for function in functions:
        CATALOGUE[function.__name__] = Entry(function, main, helpers)
