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
from driveops.compat.inference.norms import is_foldable


def watch(model: nn.Module, leaves: set[nn.Module], example_inputs: Any) -> Flow:
    """A copy runs, since a model may keep something of each frame. The flow names the modules of `model`."""
    stand_in = copy.deepcopy(model)
    watcher = _Watcher()
    for module, twin in zip(model.modules(), stand_in.modules(), strict=True):
        watcher.watch(module, twin, is_leaf=module in leaves)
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
        self._is_in_leaf = False

    def watch(self, module: nn.Module, twin: nn.Module, is_leaf: bool) -> None:
        """It wraps `forward`, since hooks would miss a call of that method itself."""
        forward = twin.forward
        if is_leaf:
            self._owners |= {id(each): module for each in (*twin.parameters(), *twin.buffers())}

        @functools.wraps(forward)
        def watched(*arguments: Any, **named: Any) -> Any:
            if self._is_in_leaf:
                return forward(*arguments, **named)
            if is_leaf:
                return self._call_leaf(module, forward, arguments, named)
            return self._call_parent(module, twin, forward, arguments, named)

        vars(twin)["forward"] = watched

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not self._is_in_leaf:
            self._note_function(_name_of(func), args, kwargs, result)
        return result

    def _note_function(self, name: str, arguments: Any, named: Mapping[str, Any], result: Any) -> None:
        if name in ABOUT_A_TENSOR:
            owner = self._owners.get(id(arguments[0])) if arguments else None
            if owner is not None and is_foldable(owner):  # A folded norm has no tensor left to ask about.
                self.flow.lenders.add(owner)
            arguments = arguments[1:]
            if not list(_tensors((arguments, named))):  # `new_tensor` may be given one to copy.
                return
        step = self._add(Step(name), arguments, named)
        if name == "contiguous" and result is arguments[0]:
            return  # Its later users may have the tensor under its old name, which could become channels-last.
        for tensor in _tensors(arguments[:1] if result is None else result):  # Having no result, it may have written.
            self.makers[tensor] = step

    def _call_leaf(self, module: nn.Module, forward: Callable[..., Any], arguments: Any, named: Any) -> Any:
        step = self._add(Step(module=module), arguments, named)
        self._is_in_leaf = True
        try:
            output = forward(*arguments, **named)
            for tensor in _tensors(output):
                step.rank = tensor.dim()
                step.is_contiguous = tensor.is_contiguous()
                self.makers[tensor] = step
            return output
        finally:
            self._is_in_leaf = False

    def _call_parent(
        self, module: nn.Module, twin: nn.Module, forward: Callable[..., Any], arguments: Any, named: Any
    ) -> Any:
        input = arguments[0] if len(arguments) == 1 and not named else None
        scope = Scope(self._maker_of_one(input), _is_sparse(input))
        with self.flow.within(scope, module, twin):
            output = forward(*arguments, **named)
        if _is_sparse(output) == scope.is_sparse:
            scope.output = self._maker_of_one(output)
        return output

    def _add(self, step: Step, arguments: Any, named: Mapping[str, Any]) -> Step:
        tensors = list(_tensors((arguments, named)))
        self.flow.lenders.update(self._owners[id(each)] for each in tensors if id(each) in self._owners)
        step.inputs = [self._maker(each) for each in tensors]
        step.has_options = len(tensors) != len(arguments) + len(named)
        return self.flow.add(step)

    def _maker(self, tensor: Tensor) -> Step:
        if tensor not in self.makers:
            self.makers[tensor] = Step()
        return self.makers[tensor]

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
