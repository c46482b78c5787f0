import torch
from torch import Tensor

from driveops.core.plan import Plan, ceil_div, no_room, round_up, shares_of, streaming_plan
from driveops.core.platform import Platform

_WORK_PER_ELEMENT = 3  # Two reads and a write.
_SHARE_MULTIPLE = 64
_ASCEND_RESERVED_BYTES = 20_480
_ASCEND_BYTES_PER_ELEMENT = 12
_ASCEND_TILE_MULTIPLE = 32


def add_relu(platform: Platform, x: Tensor, y: Tensor) -> Plan:
    return plan_elements(torch.broadcast_tensors(x, y)[0].numel(), platform)


def plan_elements(elements: int, platform: Platform) -> Plan:
    if platform.rules == "cpu":
        return streaming_plan("element", elements, _WORK_PER_ELEMENT, platform, multiple=_SHARE_MULTIPLE)
    room = (platform.fast_memory - _ASCEND_RESERVED_BYTES) // _ASCEND_BYTES_PER_ELEMENT
    tile = round_up(room, _ASCEND_TILE_MULTIPLE)
    if tile <= 0:
        raise no_room(platform, "add_relu", _ASCEND_RESERVED_BYTES + _ASCEND_BYTES_PER_ELEMENT)
    share = round_up(ceil_div(elements, platform.vector_cores), _SHARE_MULTIPLE)
    return Plan("element", shares_of(elements, share), tile)
