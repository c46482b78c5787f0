"""A record of one or more runs of a model: which step's result went into which other."""

import dataclasses
from collections import defaultdict

from torch import nn

_RELUS = ("relu", "relu_", "add_relu", "add_relu_")
_ADDS = ("add", "add_", "iadd", "__add__", "__iadd__", "__radd__", "add_relu", "add_relu_")

# These read no element, so a tensor that only they are given is not used by them.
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
        return self.function in ("add_", "iadd", "__iadd__", "add_relu_")


@dataclasses.dataclass(eq=False)
class Scope:
    """One call of a module that is no leaf. `input` and `output` are None unless there was one tensor of each."""

    steps: list[Step]
    input: Step | None
    output: Step | None
    is_sparse: bool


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

    def add(self, step: Step) -> Step:
        for each in step.inputs:
            each.users.append(step)
        if step.module is not None:
            self.calls[step.module].append(step)
        return step
