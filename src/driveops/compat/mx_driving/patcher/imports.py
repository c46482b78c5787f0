"""Standing in for modules that cannot be imported, and importing late."""

import functools
import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from driveops.compat.mx_driving.patcher import paths
from driveops.compat.mx_driving.patcher.log import patcher_logger


class _Stub(ModuleType):
    """A skipped module. Every public name in it is another, which is empty and false, and returns None if called."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        vars(self).update(__spec__=ModuleSpec(name, _STUBS, is_package=True), __path__=[], __all__=[])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        path = f"{self.__name__}.{name}"
        return sys.modules.setdefault(path, _Stub(path))

    def __call__(self, *_: Any, **__: Any) -> None:
        return None

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0


class _StubFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_below_a_stub = isinstance(sys.modules.get(name.rpartition(".")[0]), _Stub)
        return ModuleSpec(name, self, is_package=True) if is_below_a_stub else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Stub(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A stub has no code."""


_STUBS = _StubFinder()


def skip(name: str) -> None:
    if name not in sys.modules:
        _enter(_Stub(name))


def replace(name: str, base: str | None, exports: dict[str, Any]) -> None:
    """By a module with the names of the module `base`, and `exports`."""
    if name in sys.modules:
        patcher_logger.warning(f"{name} is not replaced, since it has been imported already")
        return
    module = importlib.util.module_from_spec(ModuleSpec(name, None))
    if base is not None:
        try:
            vars(module).update(vars(paths.load(base)), __name__=name, __spec__=module.__spec__)
        except paths.Skip as reason:
            patcher_logger.warning(f"{name} lacks the names of {base}: {reason}")
    vars(module).update(exports)
    _enter(module)


def inject(source: str, name: str, target: str) -> None:
    """Exports a name from the module `target` too, unless that has one."""
    try:
        value = paths.member(paths.load(source), name, f"{source}.{name}")
        names = vars(paths.load(target))
    except paths.Skip as reason:
        patcher_logger.info(f"{name} is not put into {target}: {reason}")
        return
    names.setdefault(name, value)
    if name not in names.get("__all__", [name]):
        names["__all__"] = [*names["__all__"], name]


def _enter(module: ModuleType) -> None:
    """With stubs for the packages above it that do not exist. It imports none, since they may need other stand-ins."""
    if _STUBS not in sys.meta_path:
        sys.meta_path.insert(0, _STUBS)
    parent, _, child = module.__name__.rpartition(".")
    if parent and _search_path(parent) is None:
        _enter(_Stub(parent))
    sys.modules[module.__name__] = module
    if parent in sys.modules:
        setattr(sys.modules[parent], child, module)


def _search_path(package: str) -> list[str] | None:
    """Where its modules lie, or None if there is no such package."""
    if package in sys.modules:
        return list(getattr(sys.modules[package], "__path__", ()))
    parent, _, child = package.rpartition(".")
    if not parent:
        spec = importlib.util.find_spec(package)
        return None if spec is None else list(spec.submodule_search_locations or ())
    # `find_spec` would import the parent.
    places = [Path(folder, child) for folder in _search_path(parent) or ()]
    return [str(place) for place in places if place.is_dir() or place.with_suffix(".py").is_file()] or None


class replace_with(NamedTuple):
    """`replace_with.module(base, **exports)` is one way to tell `replace_import` what to use."""

    base_module: str | None
    exports: dict[str, Any]

    @classmethod
    def module(cls, base: str | None = None, **exports: Any) -> "replace_with":
        return cls(base, exports)


def with_imports(*import_specs: Any, apply_decorators: Any = None) -> Callable[[Any], Any]:
    """Gives a function more global names at its first call.

    Args:
        import_specs: "module", ("module", "name", …), or "@expression" for a decorator that needs those names.
        apply_decorators: Pairs of a decorator's path and its keywords.
    """

    def decorate(function: Any) -> Any:
        if isinstance(function, (staticmethod, classmethod)):
            return type(function)(decorate(function.__func__))
        completed = functools.cache(lambda: _complete(function, import_specs, apply_decorators or ()))
        return functools.wraps(function)(lambda *arguments, **named: completed()(*arguments, **named))

    return decorate


def _complete(function: Any, specs: Sequence[Any], decorators: Any) -> Any:
    names = dict(function.__globals__)
    expressions = [spec for spec in specs if isinstance(spec, str) and spec.startswith("@")]
    for spec in specs:
        if spec not in expressions:
            names.update(_import_names(*([spec] if isinstance(spec, str) else spec)))
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    for expression in expressions:
        copy = eval(expression[1:], names)(copy)
    for path, keywords in decorators:
        decorator = paths.resolve(path)
        copy = (decorator(**keywords) if keywords else decorator)(copy)
    return copy


def _import_names(path: str, *names: str) -> dict[str, Any]:
    """One that is missing is left out, since the function may never reach it."""
    try:
        module = paths.load(path)
    except paths.Skip as reason:
        patcher_logger.warning(f"with_imports cannot import {path}: {reason}")
        return {}
    if not names:
        return {path.rpartition(".")[2]: module}
    return {name: getattr(module, name) for name in names if hasattr(module, name)}
