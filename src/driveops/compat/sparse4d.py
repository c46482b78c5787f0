"""Sparse4D's compiled extension, in whichever package its repository's Python looks for it."""

from torch import Tensor

import driveops
from driveops.compat.adapter import Adapter
from driveops.compat.shared.outputs import add_gradients


def _forward(*arguments: Tensor) -> Tensor:
    return driveops.deformable_aggregation(*arguments)


def _backward(*arguments: Tensor) -> None:
    """Takes the forward pass's five arguments, the incoming gradient, and three gradients to add to."""
    outputs = dict(zip(("grad_mc_ms_feat", "grad_sampling_location", "grad_weights"), arguments[6:], strict=True))
    add_gradients("deformable_aggregation", arguments[5], *arguments[:5], needed=[True] * 3, **outputs)


ENTRY_POINTS = {"deformable_aggregation_forward": _forward, "deformable_aggregation_backward": _backward}
ADAPTER = Adapter.of_extensions("sparse4d", {"deformable_aggregation_ext": ENTRY_POINTS}, by_default=True)
