"""Watching one CPU call, to find the allocations, torch operations and launches that repeat it.

Those are the same for all arguments of one kind unless the call looks at a value or an address. So every torch function
that it uses must be listed here, and every tensor must be an argument or come from those functions. Anything else
leaves the call without a replay, which costs only time.

One kind of look is allowed: `tolist` of a short integer argument, such as the counts of a batch's scans. The replay
then serves only calls that have the same numbers there.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from driveops.core import checks, memory, torch_private
from driveops.core.plan import round_up

# A replay's values are its arguments, and then the result of each step. A slot is a place in that list.
Values = list[Any]
Step = Callable[[Values], Any]
Replay = Callable[[tuple[Any, ...]], Any]  # Takes the arguments, and returns the result.


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_QUESTIONS = _names(
    "shape size stride dim ndim numel __len__ dtype itemsize element_size nbytes is_floating_point is_contiguous "
    "device is_cpu is_cuda layout is_nested result_type promote_types"
)
_ALLOCATIONS = _names("empty empty_like empty_strided new_empty new_empty_strided")
# These would read a tensor as a number, if it came anywhere but first or, for the fillers, at all.
_FILLERS = _names("zeros ones full arange tensor")
_OF_ONE_TENSOR = _names(
    "view reshape flatten unflatten squeeze unsqueeze permute transpose movedim T mT expand unbind __getitem__ detach "
    "contiguous clone to float double long int pad new_zeros new_ones new_full new_tensor zeros_like full_like zero_ "
    "fill_ cumsum cumsum_ sum sort argsort nan_to_num repeat_interleave exp_ sqrt sqrt_ reciprocal flip"
)
_OF_SEVERAL_TENSORS = _names("copy_ expand_as view_as cat stack add add_ sub mul mul_ div div_ clamp where ge")

_LONGEST_LIST = 256
_ALIGNMENT = 64  # As torch's own allocations have.

_recorder: ContextVar["Recorder | None"] = ContextVar("driveops_recorder", default=None)
current = _recorder.get


class Address(int):
    """What `data_ptr` gives a launcher that is being recorded: `offset` bytes after the tensor in slot `owner`."""

    owner: int
    offset: int


class Patch(NamedTuple):
    """Word `position` of a launch's frame is `offset` bytes after the start of the tensor in `slot`."""

    position: int
    slot: int
    offset: int


class _Allocation(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    size: int  # Bytes


class _Operation(NamedTuple):
    step: Step
    reads: list[int]
    is_view: bool


class _Launch(NamedTuple):
    make_step: Callable[[list[Patch]], Step]
    patches: list[Patch]


class _Known(NamedTuple):
    tensor: Tensor  # Kept alive, so that no other takes its id.
    slot: int
    owner: int  # The slot of the tensor that it is a view of, or its own,
    offset: int  # and how many bytes after that one it starts.


class _CannotReplay(Exception):
    pass


def record(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Replay | None]:
    """``function(*arguments)``, and what repeats it, if anything can. No tensor may be given twice."""
    recorder = Recorder(arguments)
    token = _recorder.set(recorder)
    try:
        with recorder:
            result = function(*arguments)
    finally:
        _recorder.reset(token)
    try:
        return result, recorder.finish(result, function)
    except _CannotReplay:
        return result, None


class Recorder(TorchFunctionMode):
    def __init__(self, arguments: tuple[Any, ...]) -> None:
        super().__init__()
        tensors = [(slot, each) for slot, each in enumerate(arguments) if isinstance(each, Tensor)]
        self._known = {id(tensor): _Known(tensor, slot, slot, 0) for slot, tensor in tensors}
        self._arguments = arguments
        self._numbers: dict[int, Any] = {}  # By slot, of the arguments that have been listed.
        self._first_slot = len(arguments) + 1  # After the arguments comes the block of temporary buffers.
        self._events: list[_Allocation | _Operation | _Launch] = []
        self._bytes = 0
        self._is_launching = False
        self._is_checking = False
        self.has_given_up = False

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self.has_given_up or self._is_checking:
            return result
        try:
            return self._note(func, args, kwargs or {}, result)
        except _CannotReplay:
            self.give_up()
            return result

    def give_up(self) -> None:
        self.has_given_up = True
        self._known.clear()

    def add_check(self, validate: Callable[..., None], *arguments: Any) -> None:
        """Calls a check of values, which every replay then calls at the same point."""
        reads: list[int] = []
        try:
            give_arguments = self._rebuild(arguments, reads)
            self._events.append(_Operation(_calling(validate, give_arguments, (), give_arguments), reads, False))
        except _CannotReplay:
            self.give_up()
        self._is_checking = True
        token = _recorder.set(None)  # Its own launches are no steps of the replay.
        try:
            validate(*arguments)
        finally:
            _recorder.reset(token)
            self._is_checking = False

    @contextlib.contextmanager
    def launching(self) -> Iterator[None]:
        """Within it the launcher may ask for addresses. Other code might compare them, or read through them."""
        self._is_launching = True
        try:
            yield
        finally:
            self._is_launching = False

    def add_launch(self, words: list[Any], make_step: Callable[[list[Patch]], Step]) -> None:
        addresses = [(position, word) for position, word in enumerate(words) if isinstance(word, Address)]
        self._events.append(_Launch(make_step, [Patch(at, word.owner, word.offset) for at, word in addresses]))

    def finish(self, result: Any, function: Callable[..., Any]) -> Replay:
        """The replay calls the recorded `function` itself if a listed argument has other numbers."""
        if self.has_given_up:
            raise _CannotReplay
        returned: list[int] = []
        give_result = self._rebuild(result, returned)
        allocations, steps = self._steps(self._slots_of_real_tensors(returned))
        empty = torch_private.empty_on_cpu
        blanks = [None] * (1 + len(self._events))
        numbers = tuple(self._numbers.items())

        def replay(arguments: tuple[Any, ...]) -> Any:
            for slot, expected in numbers:
                if arguments[slot].tolist() != expected:
                    return function(*arguments)
            values = [*arguments, *blanks]
            for slot, shape, strides, dtype in allocations:
                values[slot] = empty(shape, strides, dtype)
            for slot, step in steps:
                values[slot] = step(values)
            return give_result(values)

        return replay

    def _note(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if name in _QUESTIONS:
            return result
        if self._is_launching and name == "data_ptr":
            address = Address(result)
            _, _, address.owner, address.offset = self._find(args[0])
            return address
        if name == "tolist":
            self._note_numbers(self._find(args[0]).owner)
            return result

        reads: list[int] = []
        give_args = self._rebuild(args, reads)
        give_kwargs = self._rebuild(tuple(kwargs.values()), reads)
        if not _has_fixed_shapes(name, args, tensors=len(reads)):
            raise _CannotReplay
        if name in _ALLOCATIONS:
            self._add(_Allocation(tuple(result.shape), result.stride(), result.dtype, result.nbytes), result)
        elif id(result) not in self._known or name.endswith("_") or "out" in kwargs:  # Otherwise it did nothing.
            step = _calling(function, give_args, tuple(kwargs), give_kwargs)
            self._add_operation(step, reads, result, args[0] if args else None)
        return result

    def _note_numbers(self, slot: int) -> None:
        if slot >= len(self._arguments):
            raise _CannotReplay
        argument = self._arguments[slot]
        if argument.dtype not in checks.INTEGERS or argument.numel() > _LONGEST_LIST:
            raise _CannotReplay
        self._numbers[slot] = argument.tolist()

    def _add_operation(self, step: Step, reads: list[int], result: Any, first: Any) -> None:
        if id(result) in self._known:  # It has written in place.
            self._events.append(_Operation(step, reads, is_view=False))
        elif isinstance(result, Tensor):
            if isinstance(first, Tensor) and _is_view_of(first, result):
                self._add_view(result, first)
            else:
                self._add(_Operation(step, reads, is_view=False), result)
        else:
            whole = self._next_slot()
            self._events.append(_Operation(step, reads, is_view=False))
            for index, part in enumerate(result):
                self._add(_Operation(_picking(whole, index), [whole], is_view=False), part)

    def _add_view(self, view: Tensor, viewed: Tensor) -> None:
        """Straight from the owner, so that a chain of views costs one step at most."""
        _, _, owner, offset = self._find(viewed)
        offset += view.data_ptr() - viewed.data_ptr()
        self._known[id(view)] = _Known(view, self._next_slot(), owner, offset)
        step = _viewing(owner, tuple(view.shape), view.stride(), offset // view.itemsize)
        self._events.append(_Operation(step, [owner], is_view=True))

    def _add(self, event: _Allocation | _Operation, tensor: Tensor) -> None:
        slot = self._next_slot()
        self._known[id(tensor)] = _Known(tensor, slot, slot, 0)
        self._events.append(event)
        self._bytes += tensor.nbytes
        # A large call would gain nothing, and a replay keeps all its buffers to the end.
        if self._bytes >= memory.LARGE or not tensor.is_cpu:
            raise _CannotReplay

    def _next_slot(self) -> int:
        return self._first_slot + len(self._events)

    def _find(self, tensor: Tensor) -> _Known:
        if id(tensor) not in self._known:
            raise _CannotReplay
        return self._known[id(tensor)]

    def _rebuild(self, value: Any, reads: list[int]) -> Step:
        """What makes `value` again, from a replay's own tensors. It appends their slots to `reads`."""
        if isinstance(value, Tensor):
            reads.append(self._find(value).slot)
            return operator.itemgetter(reads[-1])
        before = len(reads)
        if isinstance(value, slice):
            self._rebuild((value.start, value.stop, value.step), reads)
        elif isinstance(value, (tuple, list)):
            parts = [self._rebuild(part, reads) for part in value]
            kind = type(value)
            if kind is tuple and len(value) > 1 and all(isinstance(part, Tensor) for part in value):
                return operator.itemgetter(*reads[before:])
            if kind is list or (kind is tuple and len(reads) > before):
                return lambda values: kind([part(values) for part in parts])
        if len(reads) > before:
            raise _CannotReplay
        return lambda _: value

    def _slots_of_real_tensors(self, returned: list[int]) -> set[int]:
        """Those that are returned or that torch works on. Of the others a kernel needs at most the address."""
        needed = set(returned)
        for slot, event in reversed(list(enumerate(self._events, self._first_slot))):
            if isinstance(event, _Operation) and (slot in needed or not event.is_view):
                needed.update((slot, *event.reads))
        return needed

    def _steps(self, real: set[int]) -> tuple[list[tuple[Any, ...]], list[tuple[int, Step]]]:
        """The allocations and the other steps, each after its slot. Buffers that only kernels see share one block."""
        block = self._first_slot - 1
        addressed = {patch.slot for event in self._events if isinstance(event, _Launch) for patch in event.patches}
        starts: dict[int, int] = {}
        size = 0
        allocations: list[tuple[Any, ...]] = []
        steps: list[tuple[int, Step]] = []
        for slot, event in enumerate(self._events, self._first_slot):
            if isinstance(event, _Launch):
                patches = [
                    Patch(position, block, starts[owner] + offset)
                    if owner in starts
                    else Patch(position, owner, offset)
                    for position, owner, offset in event.patches
                ]
                steps.append((slot, event.make_step(patches)))
            elif slot in real and isinstance(event, _Operation):
                steps.append((slot, event.step))
            elif slot in real:
                allocations.append((slot, *event[:3]))
            elif isinstance(event, _Allocation) and slot in addressed:
                starts[slot] = size
                size += round_up(event.size, _ALIGNMENT)
        if starts:
            allocations.append((block, (size,), (1,), torch.uint8))
        return allocations, steps


def _has_fixed_shapes(name: str, args: tuple[Any, ...], tensors: int) -> bool:
    """Whether no value decides the layout of what this torch function returns."""
    if name in _OF_SEVERAL_TENSORS:
        return name != "where" or len(args) > 1
    if name in _FILLERS or name in ("empty", "empty_strided"):
        return tensors == 0
    return (name in _OF_ONE_TENSOR or name in _ALLOCATIONS) and tensors == 1


def _is_view_of(viewed: Tensor, tensor: Tensor) -> bool:
    """Whether `as_strided` can make it."""
    share_memory = tensor.untyped_storage().data_ptr() == viewed.untyped_storage().data_ptr()
    return share_memory and tensor.numel() > 0 and tensor.dtype is viewed.dtype


def _calling(function: Callable[..., Any], give_args: Step, names: tuple[str, ...], give_kwargs: Step) -> Step:
    if not names:
        return lambda values: function(*give_args(values))
    return lambda values: function(*give_args(values), **dict(zip(names, give_kwargs(values), strict=True)))


def _viewing(slot: int, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Step:
    def view(values: Values) -> Tensor:
        owner = values[slot].detach() if values[slot].requires_grad else values[slot]
        return owner.as_strided(shape, strides, owner.storage_offset() + offset)

    return view


def _picking(slot: int, index: int) -> Step:
    return lambda values: values[slot][index]
