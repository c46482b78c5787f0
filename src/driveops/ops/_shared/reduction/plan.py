import math
from typing import Any

from torch import Tensor

from driveops.core.plan import Plan, streaming_plan
from driveops.core.platform import Platform

REDUCTIONS = ("sum", "mean", "max")
MEAN = REDUCTIONS.index("mean")
MAX = REDUCTIONS.index("max")

_OVERHEAD_PER_ROW = 8  # The work of finding a row, beside that of its elements.


def scatter_reduce(platform: Platform, src: Tensor, index: Tensor, size: int, *_: Any) -> Plan:
    rows, *row_shape = src.shape
    rows_per_group = 1 + rows // max(1, size)
    return streaming_plan("output row", size, (math.prod(row_shape) + _OVERHEAD_PER_ROW) * rows_per_group, platform)
