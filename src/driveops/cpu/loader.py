"""From a kernel and its argument types to machine code in this process: out of the cache, or through the compiler."""

import functools
import inspect
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from driveops.cpu import cache, target

ENTRY_NAME = "driveops_entry"

log = logging.getLogger("driveops.compile")

_engines: list[Any] = []  # Each owns the memory of one loaded kernel.


def entry_address(body: Callable[..., None], signature: tuple[Any, ...]) -> int:
    """The address of ``void entry(int64 first_share, int64 stop_share, int64 *frame)``. Call it through `first_use`."""
    label = f"{body.__module__.removeprefix('driveops.').removeprefix('ops.')}.{body.__name__.lstrip('_')}"
    leaves = list(_leaves((body, *signature)))
    functions = [leaf for leaf in leaves if isinstance(leaf, FunctionType)]
    described = [f"{leaf.__module__}.{leaf.__qualname__}" if leaf in functions else repr(leaf) for leaf in leaves]
    folders = {Path(__file__).parent}.union(*(_source_folders(function.__module__) for function in functions))
    name = cache.file_name(label, repr((described, target.current(), llvmlite.__version__)), folders)
    code = cache.read(name)
    if code is None:
        log.info("compiling %s", label)
        from driveops.cpu.compiler import entry

        code = target_machine().emit_object(entry.build(body, signature, ENTRY_NAME))
        cache.write(name, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address(ENTRY_NAME)


def target_machine() -> Any:
    """A new one each time, since an engine takes ownership of it."""
    _initialise_llvm()
    chosen = target.current()
    return llvm.Target.from_triple(chosen.triple).create_target_machine(
        cpu=chosen.cpu,
        features=chosen.features,
        opt=3,
        reloc="static" if chosen.is_x86 else "default",
        codemodel="jitdefault",
        jit=True,
    )


@functools.cache
def _initialise_llvm() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@functools.cache
def _source_folders(module_name: str) -> set[Path]:
    """The module's own, and those of all the families that it takes a name from, directly or through another."""
    modules = [sys.modules[module_name]]
    for module in modules:
        for value in vars(module).values():
            source = inspect.getmodule(value)
            if source and source.__name__.startswith("driveops.ops.") and source not in modules:
                modules.append(source)
    return {Path(inspect.getfile(module)).parent for module in modules}


def _leaves(signature: tuple[Any, ...]) -> Iterator[Any]:
    yield len(signature)  # Keeps the nesting in the key.
    for item in signature:
        if isinstance(item, tuple):
            yield from _leaves(item)
        else:
            yield item
