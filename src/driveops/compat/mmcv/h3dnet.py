"""mmdetection3d's H3DNet adds in place to a ReLU's output, which today's torch needs for the backward pass."""

import functools
from types import ModuleType
from typing import Any

from torch import Tensor, nn

MODULE = "mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head"


def mend(module: ModuleType) -> None:
    own_init = module.H3DBboxHead.__init__

    @functools.wraps(own_init)
    def init(head: Any, *arguments: Any, **named: Any) -> None:
        own_init(head, *arguments, **named)
        head.bbox_pred[0].register_forward_hook(copy_output)

    module.H3DBboxHead.__init__ = init


def copy_output(layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    """Pickles of a whole model name this function."""
    return output.clone()
