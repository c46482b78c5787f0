"""What an adapter declares. The import hook and the manual's table of names read nothing else."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import NamedTuple

Edit = Callable[[ModuleType], None]  # Sets names in a module.


class Names(NamedTuple):
    """What can be imported from a module, or from those below it."""

    supplied: Collection[str]
    raising: Collection[str] = ()  # These raise `NotImplementedError` when they are called.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adapter:
    """One library, served by driveops.

    In `owns` and `fills`, ``"*.name"`` means a module of that name in any package, or in none.

    Attributes:
        name: What `install` takes.
        by_default: Whether `install()` supplies it when it is given no name.
        owns: The modules, with all below them, that stand in for compiled code. One that is really installed stays in
            use, unless the user asks to replace it.
        fills: For each module that the adapter makes, the function that fills it. A module that it does not own takes
            the place of one of the library's own Python modules.
        patches: For some of the library's own Python modules, a function that mends it once it has run.
        extension: If given, the library's own Python is replaced or patched only where this module is ours.
        names: Lists the names for the manual, by module. It is a function, since it may import the whole adapter.
        brings: The adapters that are installed with this one, and replace real packages if it does.
        on_install: For what no import triggers. It runs once in each process.
    """

    name: str
    by_default: bool
    owns: tuple[str, ...] = ()
    fills: Mapping[str, Edit] = dataclasses.field(default_factory=dict)
    patches: Mapping[str, Edit] = dataclasses.field(default_factory=dict)
    extension: str | None = None
    names: Callable[[], Mapping[str, Names]] = dict
    brings: tuple[str, ...] = ()
    on_install: Callable[[], None] | None = None

    def is_owner_of(self, module: str) -> bool:
        return _in_any_package(module) in self.owns or any(f"{module}.".startswith(f"{each}.") for each in self.owns)

    def fill_for(self, module: str) -> Edit | None:
        return self.fills.get(module) or self.fills.get(_in_any_package(module))

    def has_modules_below(self, module: str) -> bool:
        return any(each.startswith(f"{module}.") for each in self.fills)


def _in_any_package(module: str) -> str:
    return "*." + module.rpartition(".")[2]
