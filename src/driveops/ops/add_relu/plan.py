from driveops.core.plan import Plan, cached, ceil_div, no_room, round_up, shares_of, streaming_plan
from driveops.core.platform import Platform

_ASCEND_RESERVED_BYTES = 20_480
_ASCEND_BYTES_PER_ELEMENT = 12


@cached
def plan_elements(elements: int, platform: Platform) -> Plan:
    if platform.rules == "cpu":
        return streaming_plan("element", elements, 3, platform, multiple=64)
    tile = round_up((platform.fast_memory - _ASCEND_RESERVED_BYTES) // _ASCEND_BYTES_PER_ELEMENT, 32)
    if tile <= 0:
        raise no_room(platform, "add_relu", _ASCEND_RESERVED_BYTES + _ASCEND_BYTES_PER_ELEMENT)
    return Plan("element", shares_of(elements, round_up(ceil_div(elements, platform.vector_cores), 64)), tile)
