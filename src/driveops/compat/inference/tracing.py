"""The flow of a model, from `torch.fx`, where there are no examples."""

import copy
import gc
import inspect
import operator
import weakref
from typing import Any

import torch
from torch import fx, nn

from driveops.compat.inference.flow import ABOUT_A_TENSOR, Flow, Scope, Step
from driveops.nn.sparse import SparseModule


def trace(model: nn.Module, leaves: set[nn.Module]) -> Flow:
    """Optional arguments take their defaults. It raises whatever the model's code makes of a proxy."""
    stand_in = copy.deepcopy(model)  # Tracing may leave proxies in its attributes.
    originals = dict(zip(stand_in.modules(), model.modules(), strict=True))
    tracer = _Tracer(originals, leaves)
    parameters = inspect.signature(model.forward).parameters.values()
    required = [each for each in parameters if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD]
    with torch.no_grad():
        tracer.trace(_Caller(stand_in), concrete_args={"inputs": (fx.PH,) * len(required)})
    tracer.mark_what_is_stored()
    return tracer.flow


class _Caller(nn.Module):
    """Has the whole model called as its parts are."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: tuple[Any, ...]) -> Any:
        return self.model(*inputs)


class _Proxy(fx.Proxy):
    def __iadd__(self, other: Any) -> fx.Proxy:
        """fx would record an ordinary sum."""
        return self.tracer.create_proxy("call_function", operator.iadd, (self, other), {})


class _Tracer(fx.Tracer):
    def __init__(self, originals: dict[nn.Module, nn.Module], leaves: set[nn.Module]) -> None:
        super().__init__()
        self.proxy_buffer_attributes = True
        self.flow = Flow()
        self._originals = originals
        self._leaves = leaves
        self._makers: dict[fx.Node, Step] = {}
        self._proxies: weakref.WeakValueDictionary[fx.Node, fx.Proxy] = weakref.WeakValueDictionary()
        for twin, module in originals.items():
            if module in leaves:  # A call of its `forward` is then recorded as a call of the leaf.
                vars(twin)["forward"] = twin
        # Without examples, the layout of images is that of the weights.
        weights = [each for module in originals for each in module.parameters(recurse=False) if each.dim() == 4]
        self._is_contiguous = all(each.is_contiguous() for each in weights)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        proxy = self._proxies[node] = _Proxy(node, self)
        return proxy

    def mark_what_is_stored(self) -> None:
        """After the trace, only the model's own code can be keeping a proxy alive."""
        gc.collect()
        for node in self._proxies:
            self._makers[node].escapes = True

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        is_opaque = super().is_leaf_module(module, name) or (
            isinstance(module, SparseModule) and not list(module.children())
        )
        return self._originals.get(module) in self._leaves or (is_opaque and type(module) is not nn.Identity)

    def call_module(self, module: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if self.is_leaf_module(module, ""):
            return super().call_module(module, forward, args, kwargs)
        input = args[0] if len(args) == 1 and not kwargs else None
        scope = Scope(self._maker_of_one(input), isinstance(module, SparseModule))
        with self.flow.within(scope, self._originals[module], module):
            output = super().call_module(module, forward, args, kwargs)
        scope.output = self._maker_of_one(output)
        return output

    def create_node(self, *arguments: Any, **named: Any) -> fx.Node:
        node = super().create_node(*arguments, **named)
        self._makers[node] = self._step_of(node)
        return node

    def _step_of(self, node: fx.Node) -> Step:
        sources: list[fx.Node] = []
        fx.map_arg((node.args, node.kwargs), sources.append)
        inputs = [self._makers[each] for each in sources]
        if node.op == "output":
            for each in inputs:
                each.escapes = True
        if node.op == "get_attr":
            self._note_lender(str(node.target))
        name = str(node.args[1]) if node.target is getattr else getattr(node.target, "__name__", str(node.target))
        if node.op not in ("call_function", "call_method", "call_module"):
            return Step()
        if node.op != "call_module" and name in ("features", "with_features"):
            return inputs[-1]
        if node.op != "call_module" and name in ABOUT_A_TENSOR:
            for each in inputs[1:]:  # Such as what `new_tensor` copies.
                each.escapes = True
            return Step()
        step = Step(name.partition(".")[0], None, inputs, has_options=len(inputs) != len(node.args) + len(node.kwargs))
        if node.op == "call_module":
            self._describe_module(step, self._originals[self.root.get_submodule(name)])
        return self.flow.add(step)

    def _describe_module(self, step: Step, module: nn.Module) -> None:
        step.is_contiguous = self._is_contiguous
        if module in self._leaves:
            step.function = ""
            step.module = module
        else:
            step.function = "linear" if isinstance(module, nn.Linear) else type(module).__name__

    def _note_lender(self, attribute: str) -> None:
        owner = self.root.get_submodule(attribute.rpartition(".")[0])
        if owner in self._originals:
            self.flow.lenders.add(self._originals[owner])

    def _maker_of_one(self, value: Any) -> Step | None:
        if not isinstance(value, fx.Proxy):
            return None
        node = value.node
        is_features = node.target is getattr
        return None if is_features else self._makers[node]
