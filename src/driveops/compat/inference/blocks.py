"""Modules that are nothing but layers in a row, perhaps with a shortcut. Their sums and ReLUs go into the layers."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from driveops.compat.inference.flow import Scope, Step
from driveops.compat.inference.layers import Fused, Sparse
from driveops.compat.inference.norms import Absorbed
from driveops.ops._shared.epilogue import Epilogue

Branch = tuple[tuple[str, bool], ...]  # The name of each layer within the block, and whether a ReLU follows it.


class Route(NamedTuple):
    """Both branches start from the block's input. The shortcut's result is added before the last layer's ReLU."""

    main: Branch
    shortcut: Branch | None


class Block(nn.Module):
    """Calls the layers that the module's own code was seen to call. That code still serves other arguments."""

    _driveops_route: Route  # The module may have any ordinary name for its own use.

    def forward(self, *arguments: Any, **named: Any) -> Any:
        if named or len(arguments) != 1:
            return super().forward(*arguments, **named)
        main, shortcut = self._driveops_route
        hidden = _follow(self, main[:-1], arguments[0])
        if shortcut is None:
            return _follow(self, main[-1:], hidden)
        residual = _follow(self, shortcut, arguments[0])
        return _follow(self, main[-1:], hidden, getattr(residual, "features", residual))


def _follow(block: nn.Module, branch: Branch, x: Any, residual: Tensor | None = None) -> Any:
    for name, relu in branch:
        layer = block
        for part in name.split("."):
            layer = getattr(layer, part)
        x = layer(x, epilogue=Epilogue(residual, relu))
    return x


class Match(NamedTuple):
    """A route, and if it has a shortcut, the steps of one call that made the residual and that added it."""

    route: Route
    residual: Step | None = None
    total: Step | None = None


def match(block: nn.Module, scope: Scope) -> Match | None:
    """None unless a route does all that this call did, and nothing else has used what lay along it."""
    start = scope.input
    end = scope.output
    if start is None or end is None or not scope.steps or scope.does_more:
        return None
    if any(step is not end and step.only_user not in scope.steps for step in scope.steps):
        return None
    layers = [step.module for step in scope.steps if isinstance(step.module, Fused)]
    if any(isinstance(layer, Sparse) != scope.is_sparse for layer in layers):
        return None
    names = {module: name for name, module in block.named_modules()}
    total = end if end.is_sum or not end.ends_in_relu else end.inputs[0]
    if not total.is_sum:
        whole = _branch(start, end, names)
        return Match(Route(whole, None)) if whole else None
    if total.is_in_place and total.inputs[0] is start:
        return None
    matches = []
    for first, second in (total.inputs, total.inputs[::-1]):
        main = _branch(start, first, names)
        shortcut = _branch(start, second, names)
        if main and shortcut is not None and not main[-1][1]:
            last = (main[-1][0], end.ends_in_relu)
            matches.append(Match(Route((*main[:-1], last), shortcut), second, total))
    return max(matches, key=lambda each: len(each.route.main), default=None)


def _branch(start: Step, end: Step, names: dict[nn.Module, str]) -> Branch | None:
    """The layers that lead from `start` to `end`, if nothing else lies between them."""
    branch: Branch = ()
    relu = False
    step = end
    while step is not start:
        if len(step.inputs) != 1:
            return None
        if step.ends_in_relu:
            relu = True
        elif isinstance(step.module, Fused) and step.module in names and not step.has_options:
            branch = ((names[step.module], relu or step.module.ends_in_relu), *branch)
            relu = False
        elif not isinstance(step.module, Absorbed):
            return None
        step = step.inputs[0]
    return None if relu else branch
