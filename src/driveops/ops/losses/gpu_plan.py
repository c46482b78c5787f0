from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import Launch, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform

LOGITS = 1024
TOTAL = launch(1, PARTS=1024)  # One program adds up the others' sums, so their order is fixed.


def for_logits(count: int) -> Launch:
    return launch(ceil_div(count, LOGITS), LOGITS=LOGITS)


def sigmoid_focal_loss(platform: Platform, input: Tensor, *_: Any) -> Launch:
    return for_logits(input.numel())


gaussian_focal_loss = sigmoid_focal_loss
