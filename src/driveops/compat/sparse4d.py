"""Sparse4D's compiled extension, in whichever package its repository's Python looks for it."""

from torch import Tensor

import driveops
from driveops.compat.adapter import Adapter
from driveops.compat.shared.outputs import add_by
from driveops.core.operator import OPERATORS


def _forward(*arguments: Tensor) -> Tensor:
    return driveops.deformable_aggregation(*arguments)


def _backward(*arguments: Tensor) -> None:
    """Takes the forward pass's five arguments, the incoming gradient, and three gradients to add to."""
    outputs = dict(zip(("grad_mc_ms_feat", "grad_sampling_location", "grad_weights"), arguments[6:], strict=True))
    backward_arguments = (arguments[5].detach(), *arguments[:5], [True] * 3)
    add_by(OPERATORS["deformable_aggregation_backward"], backward_arguments, kernel_adds_first=True, **outputs)


ENTRY_POINTS = {"deformable_aggregation_forward": _forward, "deformable_aggregation_backward": _backward}
ADAPTER = Adapter.of_extensions("sparse4d", {"deformable_aggregation_ext": ENTRY_POINTS}, by_default=True)
