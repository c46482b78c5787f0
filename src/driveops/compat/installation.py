"""The import hook.

Each library's module has ``supplier(name)``, which gives a function that fills the module of that name, or None;
``owns(name)``, whether that module stands in for compiled code; and PATCHES for the library's own Python modules,
which apply only where its EXTENSION is ours.
"""

import importlib
import importlib.abc
import importlib.machinery
import multiprocessing.spawn
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from driveops.core import checks

LIBRARIES = ("mx_driving", "mmcv", "sparse4d")
Fill = Callable[[ModuleType], None]


def install(*names: str, replace: bool = False) -> None:
    """Makes other libraries' imports work, in this process and in the workers that it starts.

    Args:
        names: Any of ``"mx_driving"``, ``"mmcv"`` and ``"sparse4d"``. With none, all three.
        replace: Also serve a library whose compiled package is installed. It must not have been imported yet.
    """
    for name in names:
        checks.one_of("a name", name, LIBRARIES)
    for name in names or LIBRARIES:
        for loaded, module in list(sys.modules.items()) if replace else ():
            if _library(name).owns(loaded) and not _is_supplied(module):
                raise RuntimeError(f"{loaded} is already imported; install({name!r}, replace=True) must come first")
    for name in names or LIBRARIES:
        _FINDER.libraries[name] = _library(name)
        _FINDER.replaces[name] = replace or _FINDER.replaces.get(name, False)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        _follow_into_workers()


def _library(name: str) -> Any:
    return importlib.import_module(f"driveops.compat.{name}")


def _is_supplied(module: ModuleType | None) -> bool:
    return isinstance(getattr(module, "__loader__", None), _Supply)


class _Supply(importlib.abc.Loader):
    def __init__(self, fill: Fill) -> None:
        self.exec_module = fill  # type: ignore[assignment, method-assign]


class _Patch(importlib.abc.Loader):
    """Runs a module as it is, then mends it if its extension is ours. Nobody has imported its names by then."""

    def __init__(self, loader: Any, extension: str, patch: Fill) -> None:
        self._loader, self._extension, self._patch = loader, extension, patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        if _is_supplied(sys.modules.get(self._extension)):
            self._patch(module)


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.replaces: dict[str, bool] = {}
        self.libraries: dict[str, Any] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        for library_name, replaces in self.replaces.items():
            library = self.libraries[library_name]
            if name in library.PATCHES and (real := self._find_real(name, path)):
                real.loader = _Patch(real.loader, library.EXTENSION, library.PATCHES[name])
                return real
            if not (fill := library.supplier(name)):
                continue
            if library.owns(name):
                real, parent = self._find_real(name, path), sys.modules.get(name.rpartition(".")[0])
                # A folder of that name with no code of its own, such as a checkout, is no installed package.
                if not replaces and real and real.origin and not _is_supplied(parent):
                    return None
                if library.owns(name.rpartition(".")[0]) and not _is_supplied(parent):
                    return None
            elif not _is_supplied(importlib.import_module(library.EXTENSION)):
                return None
            return importlib.machinery.ModuleSpec(name, _Supply(fill), is_package=library_name == "mx_driving")
        return None

    def _find_real(self, name: str, path: Sequence[str] | None) -> Any:
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        specs = (finder.find_spec(name, path) for finder in others)
        return next((spec for spec in specs if spec is not None), None)


class _Reinstall:
    """Unpickling it repeats this process's installations."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _reinstall, (_FINDER.replaces,)


def _reinstall(replaces: dict[str, bool]) -> None:
    for name, replace in replaces.items():
        install(name, replace=replace)


def _follow_into_workers() -> None:
    """A spawned worker unpickles this data before it imports the main script."""
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), "driveops": _Reinstall()}


_FINDER = _Finder()
