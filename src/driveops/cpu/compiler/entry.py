"""Compiles a kernel's body and wraps it in the C entry point that torch's thread pool calls."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from driveops.cpu.compiler import access, arithmetic, exponentials, products  # noqa: F401 (they register primitives)
from driveops.cpu.compiler.types import F64, I8, I64, BufferType
from driveops.cpu.declarations import HELPERS, Scratch, Share

# No Python objects, no allocation and no exception on division: the code must stand alone to be cached.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_registered: set[Callable[..., Any]] = set()


@global_compiler_lock
def build(body: Callable[..., None], signature: tuple[Any, ...], entry_name: str) -> Any:
    """An LLVM module whose one public function runs `body` for a range of shares."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError('NUMBA_DISABLE_JIT is set, so no kernel can be compiled; use driveops.backend("reference")')
    for function in HELPERS.keys() - _registered:
        register_jitable(forceinline=HELPERS[function], **_OPTIONS)(function)
        _registered.add(function)
    cpu_target.typing_context.refresh()

    argument_types = (types.NamedUniTuple(types.int64, len(Share._fields), Share), *map(_numba_type, signature))
    compiled = numba.njit([types.none(*argument_types)], **_OPTIONS)(body).overloads[argument_types]

    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(_entry_module(compiled, signature, entry_name))))
    for function in module.functions:
        if not function.is_declaration and function.name != entry_name:
            function.linkage = "internal"
    return module


def _numba_type(item: Any) -> Any:
    """The type of one item of the signature that `kernel._flatten` makes."""
    if item is int or item is float:
        return types.int64 if item is int else types.float64
    if isinstance(item, torch.dtype):
        return BufferType(item)
    if not isinstance(item, tuple):
        return cpu_target.typing_context.resolve_value_type(item)
    kind, contents = item
    if kind is Scratch:
        return BufferType(contents)
    members = [_numba_type(member) for member in _members(contents)]
    return types.BaseTuple.from_types(members, kind if hasattr(kind, "_fields") else None)


def _members(contents: int | tuple[Any, ...]) -> tuple[Any, ...]:
    """The items of a tuple. The signature gives one that holds only integers by its length."""
    return (int,) * contents if isinstance(contents, int) else contents


def _entry_module(compiled: Any, signature: tuple[Any, ...], entry_name: str) -> Any:
    """``void entry(first_share, stop_share, frame)``, which calls the body for each of those shares.

    The frame is 64-bit words: a status that is set on an error, the plan's bounds and tile, then the arguments.
    """
    context = compiled.target_context
    module = context.create_module(entry_name)
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64, I64, I64.as_pointer()]), entry_name)
    first_share, stop_share, frame = entry.args
    builder = ir.IRBuilder(entry.append_basic_block())
    position = 0  # Word 0 is the status.

    def next_word() -> Any:
        nonlocal position
        position += 1
        return builder.load(builder.gep(frame, [I64(position)]))

    def read(item: Any, core: Any) -> Any:
        if item is int or item is float:
            return next_word() if item is int else builder.bitcast(next_word(), F64)
        kind = _numba_type(item)
        if isinstance(kind, BufferType):
            address = next_word()
            size = next_word()
            if isinstance(item, tuple):  # Scratch, of which each core has its own.
                pitch = next_word()
                address = builder.add(address, builder.mul(core, pitch))
            return cgutils.pack_struct(builder, [builder.inttoptr(address, I8.as_pointer()), I64(0), size])
        if isinstance(item, tuple):
            return context.make_tuple(builder, kind, [read(member, core) for member in _members(item[1])])
        return context.get_constant_null(kind)  # A function or None, whose type says all.

    bounds = builder.inttoptr(next_word(), I64.as_pointer())
    tile = next_word()
    with cgutils.for_range_slice(builder, first_share, stop_share, I64(1)) as (core, _):
        start = builder.load(builder.gep(bounds, [core]))
        stop = builder.load(builder.gep(bounds, [builder.add(core, I64(1))]))
        share = context.make_tuple(builder, compiled.signature.args[0], [start, stop, tile])
        arguments = [share, *(read(item, core) for item in signature)]
        body = context.declare_function(module, compiled.fndesc)
        status, _ = context.call_conv.call_function(builder, body, types.none, compiled.signature.args, arguments)
        with builder.if_then(status.is_error):
            builder.store(I64(1), frame)
    builder.ret_void()
    return module
