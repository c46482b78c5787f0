"""The flow of a model, from running it on examples."""

import copy
import functools
import gc
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from driveops.compat.inference.flow import ABOUT_A_TENSOR, Flow, Scope, Step


def watch(model: nn.Module, leaves: set[nn.Module], example_inputs: Any) -> Flow:
    """A copy runs, since a model may keep something of each frame. The flow names the modules of `model`."""
    stand_in = copy.deepcopy(model)
    watcher = _Watcher()
    for module, twin in zip(model.modules(), stand_in.modules(), strict=True):
        if module in leaves:
            watcher.watch_leaf(module, twin)
        else:
            watcher.watch_parent(module, twin)
    run = _runner(example_inputs)
    with torch.no_grad(), watcher:
        outputs = run(stand_in)
    gc.collect()
    for step in watcher.makers.values():  # Those of the tensors that are still alive.
        step.escapes = True
    del outputs
    return watcher.flow


def _runner(example_inputs: Any) -> Callable[[nn.Module], Any]:
    if callable(example_inputs):
        return example_inputs
    inputs = copy.deepcopy(example_inputs, {id(each): each.detach().clone() for each in _tensors(example_inputs)})
    if isinstance(inputs, Mapping):
        return lambda model: model(**inputs)
    return lambda model: model(*inputs) if type(inputs) is tuple else model(inputs)


class _Watcher(TorchFunctionMode):
    """Sees each torch function that is called outside the leaves, and each module."""

    def __init__(self) -> None:
        super().__init__()
        self.flow = Flow()
        self.makers: Any = WeakIdKeyDictionary()  # The step that last wrote each tensor.
        self._owners: dict[int, nn.Module] = {}  # Of the leaves' parameters and buffers.
        self._open: list[Scope] = []
        self._open_leaves: list[Step | None] = []

    def watch_leaf(self, module: nn.Module, twin: nn.Module) -> None:
        self._owners |= {id(each): module for each in (*twin.parameters(), *twin.buffers())}
        twin.register_forward_pre_hook(functools.partial(self._enter_leaf, module), with_kwargs=True)
        twin.register_forward_hook(self._leave_leaf, always_call=True)

    def watch_parent(self, module: nn.Module, twin: nn.Module) -> None:
        twin.register_forward_pre_hook(self._enter, with_kwargs=True)
        twin.register_forward_hook(functools.partial(self._leave, module), always_call=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = _name_of(func)
        if not self._open_leaves and name not in ABOUT_A_TENSOR:
            step = self._add(Step(name), args, kwargs)
            for tensor in _tensors(args[:1] if result is None else result):  # Having no result, it may have written.
                self.makers[tensor] = step
        return result

    def _add(self, step: Step, arguments: Any, named: Mapping[str, Any]) -> Step:
        tensors = list(_tensors((arguments, named)))
        self.flow.lenders.update(self._owners[id(each)] for each in tensors if id(each) in self._owners)
        step.inputs = [self._maker(each) for each in tensors]
        step.has_options = len(tensors) != len(arguments) + len(named)
        for scope in self._open:
            scope.steps.append(step)
        return self.flow.add(step)

    def _maker(self, tensor: Tensor) -> Step:
        if tensor not in self.makers:
            self.makers[tensor] = Step()
        return self.makers[tensor]

    def _enter_leaf(self, module: nn.Module, _: nn.Module, arguments: Any, named: Any) -> None:
        is_inner = bool(self._open_leaves)
        self._open_leaves.append(None if is_inner else self._add(Step(module=module), arguments, named))

    def _leave_leaf(self, _: nn.Module, arguments: Any, output: Any) -> None:
        step = self._open_leaves[-1]
        if step is not None:
            for tensor in _tensors(output):
                step.rank = tensor.dim()
                step.is_contiguous = tensor.is_contiguous()
                self.makers[tensor] = step
        self._open_leaves.pop()

    def _enter(self, _: nn.Module, arguments: Any, named: Any) -> None:
        input = arguments[0] if len(arguments) == 1 and not named else None
        self._open.append(Scope([], self._maker_of_one(input), None, _is_sparse(input)))

    def _leave(self, module: nn.Module, _: nn.Module, arguments: Any, output: Any) -> None:
        scope = self._open.pop()
        if _is_sparse(output) == scope.is_sparse:
            scope.output = self._maker_of_one(output)
        self.flow.scopes[module].append(scope)

    def _maker_of_one(self, value: Any) -> Step | None:
        value = value.features if _is_sparse(value) else value
        return self._maker(value) if isinstance(value, Tensor) else None


def _name_of(function: Any) -> str:
    """Of an attribute, a method, a function or an operator, without its overload."""
    name = getattr(function, "__name__", "?")
    return getattr(function.__self__, "__name__", name) if name == "__get__" else name.partition(".")[0]


def _is_sparse(value: Any) -> bool:
    """Of any library."""
    return hasattr(value, "batch_size") and isinstance(getattr(value, "features", None), Tensor)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (tuple, list, Mapping)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(each)
    elif _is_sparse(value):
        yield value.features
