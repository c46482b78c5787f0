"""Declaring kernels, and launching them."""

import functools
import struct
from array import array
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from driveops.core import first_use, memory, recording
from driveops.core.constants import Constants
from driveops.core.plan import Plan, round_up
from driveops.core.tensors import span
from driveops.core.torch_private import never_traced
from driveops.cpu.declarations import Scratch as Scratch  # Kernels take all four from here.
from driveops.cpu.declarations import Share as Share
from driveops.cpu.declarations import helper as helper
from driveops.cpu.declarations import inline as inline
from driveops.cpu.pool import Entry, Pool

_CACHE_LINE = 64
_ARRAY_TYPES = {"q": torch.int64, "f": torch.float32, "d": torch.float64}
_pool = Pool()


class kernel:
    """Turns ``body(share, *arguments)`` into ``launch(plan, *arguments)``, which runs it once for each share.

    A tensor or an `array` reaches the body as a `Buffer`, and a `Scratch` as the share's own. Integers, floats and
    tuples arrive as they are; a tuple that starts with an integer holds only integers. A helper function, or None, is
    a constant of the compiled code. Each combination of argument types is compiled on first use.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = body
        self._variants: dict[tuple[Any, ...], _Variant] = {}
        functools.update_wrapper(self, body)

    @never_traced
    def __call__(self, plan: Plan, *arguments: Any) -> None:
        cores = len(plan.shares)
        if cores == 0:
            return
        # The frame that the entry point reads: a status, the plan, then the arguments, in 64-bit words.
        words: list[Any] = [0, plan._bounds.buffer_info()[0], plan.tile]
        scratch: list[Tensor] = []
        recorder = recording.current()
        if recorder is None:
            signature = _flatten(arguments, words, scratch, cores)
        else:
            with recorder.launching():
                signature = _flatten(arguments, words, scratch, cores)
        variant = self._variants.get(signature) or first_use.run(self._prepare, signature, words)
        frame = array("q", variant.layout.pack(*words))
        if recorder is not None:
            arrays = _arrays(arguments)
            if any(each and type(each) is not Constants for each in arrays):
                recorder.give_up()
            owners = (plan, arrays)
            recorder.add_launch(words, functools.partial(self._repeat, variant.entry, cores, frame[:], owners))
        self._start(variant.entry, cores, frame, (plan, arguments, scratch))

    def _repeat(
        self, entry: Any, cores: int, recorded: "array[int]", owners: Any, patches: list[recording.Patch]
    ) -> recording.Step:
        """The same launch, on a replay's own tensors."""
        plain_patches = [tuple(patch) for patch in patches]  # Python unpacks these faster.

        def launch(values: recording.Values) -> None:
            frame = recorded[:]
            for position, slot, offset in plain_patches:
                frame[position] = values[slot].data_ptr() + offset
            self._start(entry, cores, frame, owners)

        return launch

    def _start(self, entry: Any, cores: int, frame: "array[int]", owners: Any) -> None:
        """The frame holds only addresses, so `owners` keeps what they point to alive."""
        if cores == 1:
            entry(0, 1, frame.buffer_info()[0])
        else:
            _pool.run(cores, entry, frame.buffer_info()[0])
        if frame[0]:
            raise IndexError(f"the kernel {self.body.__module__}.{self.body.__name__} went outside a buffer")

    def _prepare(self, signature: tuple[Any, ...], words: list[Any]) -> "_Variant":
        from driveops.cpu import loader

        if signature in self._variants:  # An interrupted call, or another thread, has made it meanwhile.
            return self._variants[signature]
        variant = _Variant(
            entry=Entry(loader.entry_address(self.body, signature)),
            layout=struct.Struct("".join("d" if isinstance(word, float) else "q" for word in words)),
        )
        self._variants[signature] = variant
        return variant


class _Variant(NamedTuple):
    entry: Any
    layout: struct.Struct


def _flatten(arguments: tuple[Any, ...], words: list[Any], scratch: list[Tensor], cores: int) -> tuple[Any, ...]:
    """Appends the arguments to `words` and returns their signature. `compiler.entry` reads both back."""
    signature: list[Any] = []
    for argument in arguments:
        kind = type(argument)
        if kind is Tensor or kind is Parameter:
            words += (argument.data_ptr(), argument.numel() if argument.is_contiguous() else _extent(argument))
            signature.append(argument.dtype)
        elif kind is int or kind is bool:
            words.append(argument)
            signature.append(int)
        elif kind is Scratch:
            size, dtype = argument
            pitch = round_up(size * dtype.itemsize, _CACHE_LINE)  # No two cores write to one line.
            scratch.append(memory.empty(pitch * cores, torch.uint8))
            words += (scratch[-1].data_ptr(), size, pitch)
            signature.append((Scratch, dtype))
        elif isinstance(argument, tuple):
            if type(argument[0]) is int:
                words += argument
                signature.append((kind, len(argument)))
            else:
                signature.append((kind, _flatten(argument, words, scratch, cores)))
        elif kind is Constants or kind is array:
            words += argument.buffer_info()
            signature.append(_ARRAY_TYPES[argument.typecode])
        elif kind is float:
            words.append(argument)
            signature.append(float)
        elif callable(argument) or argument is None:
            signature.append(argument)
        else:  # A subclass of Tensor.
            signature += _flatten((argument.as_subclass(Tensor),), words, scratch, cores)
    return tuple(signature)


def _arrays(argument: Any) -> list[Any]:
    if isinstance(argument, tuple):
        return [found for member in argument for found in _arrays(member)]
    return [argument] if isinstance(argument, array) else []


def _extent(tensor: Tensor) -> int:
    """Elements from a tensor's first one to the end of its storage. A kernel may load them all."""
    recorder = recording.current()
    if recorder is not None and not recorder.has_given_up:  # A replay's tensor may end where its storage does.
        return span(tensor)
    return tensor.untyped_storage().nbytes() // tensor.itemsize - int(tensor.storage_offset())
