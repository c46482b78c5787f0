"""mmdetection's focal loss, whose CPU branch refuses a negative class. To its CUDA branch that is background.

Sparse4D and the indoor ImVoxelNet label their background so.
"""

import functools
from types import ModuleType
from typing import Any

from torch import Tensor

MODULE = "mmdet.models.losses.focal_loss"


def mend(module: ModuleType) -> None:
    forward = module.FocalLoss.forward

    @functools.wraps(forward)
    def as_on_cuda(self: Any, pred: Tensor, target: Tensor, *rest: Any, **named: Any) -> Any:
        has_classes = target.dim() == 1 and pred.dim() == 2 and not getattr(self, "activated", False)
        if has_classes and not pred.is_cuda:
            target = target.where(target >= 0, pred.shape[1])
        return forward(self, pred, target, *rest, **named)

    module.FocalLoss.forward = as_on_cuda
