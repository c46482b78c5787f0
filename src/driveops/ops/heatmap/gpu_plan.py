from typing import Any

from torch import Tensor

from driveops.core.gpu_plan import Launch, launch
from driveops.core.plan import ceil_div
from driveops.core.platform import Platform

BOXES = 128
CELLS = 512


def for_boxes(count: int) -> Launch:
    return launch(ceil_div(count, BOXES), BOXES=BOXES)


def draw_heatmap(
    platform: Platform, centres: Tensor, radii: Tensor, labels: Tensor, mask: Tensor, classes: int, grid_size: list[int]
) -> Launch:
    """A program owns CELLS of one plane, and looks through its scan's boxes BOXES at a time."""
    return launch(len(radii) * classes * ceil_div(grid_size[0] * grid_size[1], CELLS), CELLS=CELLS, BOXES=BOXES)


def decode_heatmap(platform: Platform, heatmap: Tensor, *_: Any) -> Launch:
    return launch(ceil_div(heatmap.numel(), CELLS), CELLS=CELLS)
