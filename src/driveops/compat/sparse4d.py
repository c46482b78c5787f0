"""Sparse4D's compiled extension, in whichever package its repository's Python looks for it."""

from types import ModuleType

from torch import Tensor

import driveops
from driveops.compat.adapter import Adapter, Names
from driveops.compat.shared.names import gradients
from driveops.compat.shared.outputs import add_to

_EXTENSION = "deformable_aggregation_ext"


def _forward(*arguments: Tensor) -> Tensor:
    return driveops.deformable_aggregation(*arguments)


def _backward(*arguments: Tensor) -> None:
    """Takes the forward pass's five arguments, the incoming gradient, and three gradients to add to."""
    found = gradients("deformable_aggregation", arguments[5], *arguments[:5], needed=[True] * 3)
    features, locations, weights = zip(arguments[6:], found, strict=True)
    add_to(grad_mc_ms_feat=features, grad_sampling_location=locations, grad_weights=weights)


def _fill(module: ModuleType) -> None:
    vars(module).update(ENTRY_POINTS)


ENTRY_POINTS = {"deformable_aggregation_forward": _forward, "deformable_aggregation_backward": _backward}
ADAPTER = Adapter(
    name="sparse4d",
    by_default=True,
    owns=(f"*.{_EXTENSION}",),
    fills={f"*.{_EXTENSION}": _fill},
    names=lambda: {_EXTENSION: Names(supplied=ENTRY_POINTS)},
)
