import copy
import logging
import warnings
from collections import Counter, defaultdict
from typing import Any, TypeVar

import torch
from torch import nn

from driveops.compat.acceleration import accelerate
from driveops.compat.inference import blocks, detectors, layout, norms
from driveops.compat.inference.flow import Flow, Scope, Step
from driveops.compat.inference.layers import Convolution, Fused, OfImages, Sparse, mixin_for
from driveops.compat.inference.tracing import trace
from driveops.compat.inference.watching import watch
from driveops.compat.subclasses import forward_owner, full_name, mix_in
from driveops.core.torch_private import may_have_hooks

Model = TypeVar("Model", bound=nn.Module)

_LOG = logging.getLogger("driveops")


def optimize_for_inference(model: Model, example_inputs: Any = None) -> Model:
    """A quicker copy of a model, for eval only, with the same outputs up to rounding.

    Batch norms are folded into the dense, deformable and sparse convolutions before them, ReLUs and residual sums run
    in those layers, and images stay channels-last between them. Only what was seen to be connected is merged.

    Args:
        example_inputs: The model's one argument, a tuple of several or a dict of named ones. Or a function that takes a
            model, runs it in each way that it will be run, and returns the results. Without them the model is traced
            with `torch.fx`, which most whole detectors do not allow.

    Returns:
        The copy. Its attribute `optimizations` gives, by name, what was done to each module that changed.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError(f"model must hold no TorchScript, which hides its connections; got it at {name!r}")
    optimized = copy.deepcopy(model)
    optimized.eval()
    optimized.requires_grad_(False)
    leaves = _leaves(optimized)
    flow = _traced(optimized, leaves) if example_inputs is None else watch(optimized, leaves, example_inputs)
    merger = _Merger(optimized, flow)
    merger.merge()
    for name, operator in accelerate(optimized).items():
        merger.done[name].append(f"uses {operator}")
    report = {name: ", ".join(merger.done[name]) for name, _ in optimized.named_modules() if merger.done[name]}
    vars(optimized)["optimizations"] = getattr(optimized, "optimizations", {}) | report
    _LOG.info("optimize_for_inference changed %d modules of %s", len(report), type(model).__name__)
    return optimized


def _leaves(model: nn.Module) -> set[nn.Module]:
    """The layers, norms and ReLUs that may change. A hook, or another holder of a weight, would see the difference."""
    holders = Counter(id(each) for module in model.modules() for each in module.parameters(recurse=False))
    return {
        module
        for module in model.modules()
        if (type(module) is nn.ReLU or norms.is_foldable(module) or mixin_for(module))
        and _is_untouched(module)
        and all(holders[id(each)] == 1 for each in module.parameters(recurse=False))
    }


def _is_untouched(module: nn.Module) -> bool:
    return not any(may_have_hooks(each) or "forward" in vars(each) for each in module.modules())


def _traced(model: nn.Module, leaves: set[nn.Module]) -> Flow:
    try:
        return trace(model, leaves)
    except Exception as failure:  # The model's code may fail on a proxy in any way.
        reason = str(failure).partition("\n")[0]
        warnings.warn(
            f"optimize_for_inference merged no layers, since torch.fx cannot trace {type(model).__name__} ({reason}). "
            "Pass example_inputs.",
            stacklevel=3,
        )
        return Flow()


class _Merger:
    """Changes a model as its flow allows, and notes in `done` what it did to each module."""

    def __init__(self, model: nn.Module, flow: Flow) -> None:
        self.model = model
        self.flow = flow
        self.done: dict[str, list[str]] = defaultdict(list)
        self.names = {module: name for name, module in model.named_modules()}
        self.aliases = Counter(module for _, module in model.named_modules(remove_duplicate=False))

    def merge(self) -> None:
        layers = {module: mixin_for(module) for module in self.flow.calls if module not in self.flow.lenders}
        for layer, mixin in layers.items():
            if mixin is not None:
                self._fuse(layer, mixin)
        for module, calls in self.flow.calls.items():
            if type(module) is nn.ReLU:
                self._absorb_relu(module, calls)
        for module, scopes in self.flow.scopes.items():  # A module's call ends before its parent's.
            self._replay(module, scopes)
        for layer, calls in self.flow.calls.items():
            if isinstance(layer, Fused):
                self._lay_out(layer, calls)
        for module, scopes in self.flow.scopes.items():
            name = full_name(forward_owner(type(module)))
            if name == detectors.PILLAR_LAYER and _is_untouched(module):
                self._fuse_pillar_layer(module, scopes)
            if name in detectors.CANVASES and _is_untouched(module):
                self._lay_out_canvas(module, scopes, *detectors.CANVASES[name])

    def _note(self, module: nn.Module, what: str) -> None:
        self.done[self.names[module]].append(what)

    def _fuse(self, layer: nn.Module, mixin: type[Fused]) -> None:
        calls = self.flow.calls[layer]
        if issubclass(mixin, Sparse) and any(len(call.inputs) != 1 for call in calls):
            return
        norm = self._norm_after(layer, mixin)
        if norm is None and mixin in (Fused, Convolution):
            return
        mix_in(layer, mixin)
        if norm is not None:
            self._fold(layer, norm)

    def _fold(self, layer: nn.Module, norm: nn.Module) -> None:
        norms.fold(self.model, self.names[layer], self.names[norm])
        self._note(layer, f"batch norm {self.names[norm]} folded in")

    def _norm_after(self, layer: Any, mixin: type[Fused]) -> nn.Module | None:
        """The one that alone takes each of the layer's results, and nothing else, along the axis of its channels."""
        calls = self.flow.calls[layer]
        followers = {call.only_user and call.only_user.module for call in calls}
        norm: Any = followers.pop()
        if followers or norm is None or not norms.is_foldable(norm) or norm in self.flow.lenders:
            return None
        if len(self.flow.calls[norm]) != len(calls) or norm.running_mean.device != layer.weight.device:
            return None
        rank = 2 if issubclass(mixin, Sparse) else layer.weight.dim()
        if any(call.rank != rank and (call.rank is not None or mixin is Fused) for call in calls):
            return None
        # A checkpoint would load the layer under each of its names, and find the norm beside only some of them.
        parent = self.model.get_submodule(norms.common_parent(self.names[layer], self.names[norm]))
        return norm if self.aliases[layer] == self.aliases[norm] == self.aliases[parent] else None

    def _absorb_relu(self, relu: nn.Module, calls: list[Step]) -> None:
        """If it follows layers alone, each of which it always follows."""
        made = [_layer_before(call) for call in calls]
        layers = {step and step.module for step in made}
        if all(isinstance(layer, Fused) and set(self.flow.calls[layer]) <= set(made) for layer in layers):
            relu.__class__ = norms.Absorbed
            for layer in layers:
                assert isinstance(layer, Fused)
                layer.ends_in_relu = True
                self._note(layer, f"ReLU {self.names[relu]} absorbed")

    def _replay(self, module: nn.Module, scopes: list[Scope]) -> None:
        is_needed = any(step.is_sum or step.ends_in_relu for step in scopes[0].steps)
        holds_block = any(isinstance(each, blocks.Block) for each in module.modules())
        # A slice of a container is of its class, and would not have the route's layers.
        if not is_needed or holds_block or hasattr(module, "__getitem__") or not _is_untouched(module):
            return
        matches = [found for scope in scopes if (found := blocks.match(module, scope))]
        if len(matches) != len(scopes) or len({found.route for found in matches}) != 1:
            return
        mix_in(module, blocks.Block)
        vars(module)["_driveops_route"] = matches[0].route
        for _, residual, total in matches:
            if residual is not None:  # A layer now takes it, so its layout goes no further.
                residual.users = [Step("contiguous") if user is total else user for user in residual.users]
        self._note(module, "ReLUs absorbed" if matches[0].residual is None else "residual sum and ReLUs absorbed")

    def _lay_out(self, layer: Fused, calls: list[Step]) -> None:
        packed = layer.packed()
        if packed.stride() != layer.weight.stride():
            layer.weight = nn.Parameter(packed, requires_grad=False)
            self._note(layer, "weight packed")
        if isinstance(layer, OfImages):
            layer.channels_last = all(map(layout.may_be_channels_last, calls))
            self._note(layer, "channels-last" if layer.channels_last else "result made contiguous")

    def _fuse_pillar_layer(self, module: Any, scopes: list[Scope]) -> None:
        """Its norm follows its linear layer by way of a transposition."""
        parts = (module.linear, module.norm)
        is_private = all(len(self.flow.calls.get(each, ())) == len(scopes) for each in parts)
        if is_private and self.flow.lenders.isdisjoint(parts) and norms.is_foldable(module.norm):
            mix_in(module.linear, Fused)
            self._fold(*parts)
            mix_in(module, detectors.PillarLayer)
            self._note(module, "transposed copies left out")

    def _lay_out_canvas(self, module: nn.Module, scopes: list[Scope], part: str, mixin: type) -> None:
        views = [[step for step in scope.steps if step.function == "view"] for scope in scopes]
        if all(each and layout.may_be_channels_last(each[-1]) for each in views):
            mix_in(module.get_submodule(part), mixin)
            self._note(module, "canvas written channels-last")


def _layer_before(relu: Step) -> Step | None:
    """The step whose result goes to this ReLU alone, perhaps by way of a folded norm."""
    step = relu
    while len(step.inputs) == 1 and step.inputs[0].only_user is step:
        step = step.inputs[0]
        if not isinstance(step.module, norms.Absorbed):
            return step
    return None
