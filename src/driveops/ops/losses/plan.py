"""A block of logits has one partial sum. Its size follows from the shape alone, and so do the loss's bits."""

from typing import Any

from torch import Tensor

from driveops.core.plan import Plan, ceil_div, streaming_plan
from driveops.core.platform import Platform

BLOCK = 1024  # Logits. With their signs and weights they stay in the L1 cache.
_WORK_PER_LOGIT = 8


def block_of_rows(classes: int) -> int:
    """The logits of as many whole rows as fit a block, and at least one."""
    width = max(1, classes)
    return max(1, BLOCK // width) * width


def divide(platform: Platform, logits: int, block: int) -> Plan:
    return streaming_plan("block of logits", ceil_div(logits, block), block * _WORK_PER_LOGIT, platform)


def sigmoid_focal_loss(platform: Platform, input: Tensor, *_: Any) -> Plan:
    return divide(platform, input.numel(), block_of_rows(input.shape[1]))


def gaussian_focal_loss(platform: Platform, input: Tensor, *_: Any) -> Plan:
    return divide(platform, input.numel(), BLOCK)
