from torch import Tensor

from driveops.core.gpu_plan import THREADS, Launch, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform
from driveops.ops.boxes.quadrilaterals.plan import count_pairs


def quadrilateral_iou(platform: Platform, a: Tensor, b: Tensor, aligned: bool) -> Launch:
    return launch(ceil_div(count_pairs(a, b, aligned), THREADS), PAIRS=THREADS)
