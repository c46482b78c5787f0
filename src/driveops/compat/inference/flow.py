"""A record of one or more runs of a model: which step's result went into which other."""

import contextlib
import dataclasses
import operator
from collections import defaultdict, deque
from collections.abc import Iterator

import torch
from torch import nn

_RELUS = ("relu", "relu_", "add_relu", "add_relu_")
_ADDS = ("add", "add_", "iadd", "__add__", "__iadd__", "__radd__", "add_relu", "add_relu_")
_IN_PLACE_OPERATORS = ("iadd", "__iadd__", "setitem", "__setitem__")

# These read no element of their first argument, so they do not count among its users.
ABOUT_A_TENSOR = frozenset(
    {"shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "is_floating_point", "element_size"}
    | {"device", "is_cuda", "is_cpu", "get_device", "requires_grad", "new_zeros", "new_ones", "new_full", "new_tensor"}
    | {"layout", "is_nested", "is_sparse", "is_quantized", "is_meta", "is_inference", "_version"}
)


@dataclasses.dataclass(eq=False)
class Step:
    """One call of a function or of a leaf module, and its result. A tensor from outside is a step with no inputs.

    A sparse tensor counts as its features.

    Attributes:
        function: Its name. It is empty for a module.
        has_options: Whether it was given anything besides its inputs, such as the `alpha` of a sum.
        escapes: Whether the result was returned or stored, so that its uses are not all known.
        rank: Of the result, where that is known.
        is_contiguous: Whether the result was.
    """

    function: str = ""
    module: nn.Module | None = None
    inputs: list["Step"] = dataclasses.field(default_factory=list)
    users: list["Step"] = dataclasses.field(default_factory=list)
    has_options: bool = False
    escapes: bool = False
    rank: int | None = None
    is_contiguous: bool = True

    @property
    def only_user(self) -> "Step | None":
        return self.users[0] if len(self.users) == 1 and not self.escapes else None

    @property
    def is_sum(self) -> bool:
        return self.function in _ADDS and len(self.inputs) == 2 and not self.has_options

    @property
    def ends_in_relu(self) -> bool:
        return self.function in _RELUS or type(self.module) is nn.ReLU

    @property
    def is_in_place(self) -> bool:
        is_named_so = self.function.endswith("_") and not self.function.endswith("__")
        return is_named_so or self.function in _IN_PLACE_OPERATORS or getattr(self.module, "inplace", False)


@dataclasses.dataclass(eq=False)
class Scope:
    """One call of a module that is no leaf.

    Attributes:
        input: None unless there was one tensor, and so is `output`.
        does_more: Whether it did what no step shows: it changed an attribute, or ran a step under its own autocast.
    """

    input: Step | None
    is_sparse: bool
    steps: list[Step] = dataclasses.field(default_factory=list)
    output: Step | None = None
    does_more: bool = False


class Flow:
    """A leaf is a module that may be merged: a layer, a norm or a ReLU. What happens within it is not recorded.

    Attributes:
        calls: Of each leaf.
        scopes: Of each other module.
        lenders: The leaves whose parameters or buffers something else has read.
    """

    def __init__(self) -> None:
        self.calls: dict[nn.Module, list[Step]] = defaultdict(list)
        self.scopes: dict[nn.Module, list[Scope]] = defaultdict(list)
        self.lenders: set[nn.Module] = set()
        self._open: list[tuple[Scope, int]] = []  # Each with the depth of autocast at which it began.

    def add(self, step: Step) -> Step:
        for each in step.inputs:
            each.users.append(step)
        if step.module is not None:
            self.calls[step.module].append(step)
        for scope, autocast_depth in self._open:
            scope.steps.append(step)
            scope.does_more |= _autocast_depth() != autocast_depth
        return step

    @contextlib.contextmanager
    def within(self, scope: Scope, module: nn.Module, twin: nn.Module) -> Iterator[None]:
        """Round one call of `twin`, the copy that runs in the place of `module`."""
        before = _attributes(twin)
        self._open.append((scope, _autocast_depth()))
        try:
            yield
        finally:
            after = _attributes(twin)
            if len(after) != len(before) or any(map(operator.is_not, after, before)):
                for each, _ in self._open:
                    each.does_more = True
            self._open.pop()
            self.scopes[module].append(scope)


def _attributes(module: nn.Module) -> list[object]:
    """With the items of those that are containers, such as its buffers or a list of earlier frames."""
    found = list(vars(module).values())
    for value in vars(module).values():
        if isinstance(value, (list, deque, dict)):
            found += value.values() if isinstance(value, dict) else value
    return found


def _autocast_depth() -> int:
    """It also counts a context that switches off an autocast which is not on, as it may be in a later call."""
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()
