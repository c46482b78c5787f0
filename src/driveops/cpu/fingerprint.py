"""All that a kernel's machine code depends on, so that the cache serves it exactly as long as none of that changes."""

import functools
import hashlib
import importlib.metadata
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite

from driveops.cpu import target

_HERE = Path(__file__).parent


def of_kernel(body: Callable[..., None], signature: tuple[Any, ...]) -> str:
    """A hash of the signature, the target, both compilers, and the sources that the body really reaches."""
    described: list[str] = []
    modules: set[str] = set()
    _describe((body, signature), described, modules, seen=set())
    sources = sorted(_file_hash(Path(str(sys.modules[name].__file__))) for name in modules)
    ingredients = (described, sources, _toolchain(), target.current())
    return hashlib.sha256(repr(ingredients).encode()).hexdigest()[:32]


def _describe(value: Any, described: list[str], modules: set[str], seen: set[Any]) -> None:
    """Lists a constant by its value, since it does not say where it is from, and code by its name and its module."""
    if isinstance(value, (tuple, list)):
        described.append(f"{len(value)} items")
        for item in value:
            _describe(item, described, modules, seen)
    elif isinstance(value, (FunctionType, type)):
        described.append(f"{value.__module__}.{value.__qualname__}")
        if value.__module__.partition(".")[0] not in sys.stdlib_module_names and value not in seen:
            seen.add(value)
            modules.add(value.__module__)
            if isinstance(value, FunctionType):
                _describe(list(_used_by(value)), described, modules, seen)
    else:
        described.append(value.__name__ if isinstance(value, ModuleType) else repr(value))


def _used_by(function: FunctionType) -> Iterator[Any]:
    """The globals that it names, what it may take from those that are our modules, and what it has closed over."""
    names = list(_names(function.__code__))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if isinstance(value, ModuleType) and value.__name__.startswith("driveops."):
            yield from (vars(value)[name] for name in names if name in vars(value))
        else:
            yield value
    yield function.__defaults__
    yield from (cell.cell_contents for cell in function.__closure__ or ())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


@functools.cache
def _toolchain() -> tuple[str, ...]:
    """Numba's version is read from its metadata, since importing it takes a second."""
    ours = [*_HERE.glob("compiler/*.py*"), *_HERE.glob("declarations.py*"), *_HERE.glob("loader.py*")]
    return importlib.metadata.version("numba"), llvmlite.__version__, *sorted(map(_file_hash, ours))


@functools.cache
def _file_hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
