"""The kernels of plain overlaps and NMS, with another table and the polygon of `gpu_polygon`."""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import THREADS, launch
from driveops.core.plan import ceil_div
from driveops.gpu.kernel import Size, kernel, program
from driveops.ops._shared.boxes.gpu_angles import cos_and_sin
from driveops.ops._shared.boxes.gpu_table import hypotenuse, is_finite, load_boxes, read_footprints, store_boxes
from driveops.ops._shared.boxes.table import Box
from driveops.ops.boxes import gpu_plan
from driveops.ops.boxes.gpu_nms import suppress
from driveops.ops.boxes.gpu_overlap import pairwise
from driveops.ops.boxes.margin import gpu_polygon

_ROWS = THREADS // gpu_plan.COLUMNS  # One pair for each thread, whose registers then hold all of its polygon.


def overlap_with_margin(output: Tensor, a: Tensor, b: Tensor, margin: float) -> None:
    _fill_every_pair(output, a, b, float(margin), gpu_polygon.area)


def iou_with_margin(output: Tensor, a: Tensor, b: Tensor, margin: float) -> None:
    _fill_every_pair(output, a, b, float(margin), gpu_polygon.iou)


def aligned_overlap_with_margin(output: Tensor, a: Tensor, b: Tensor, margin: float) -> None:
    margin = float(margin)
    plan = launch(ceil_div(len(a), THREADS), PAIRS=THREADS)
    _aligned_polygons(plan, _table(a, margin), _table(b, margin), len(a), margin, output)


def nms_with_margin(boxes: Tensor, iou_threshold: float, margin: float) -> Tensor:
    margin = float(margin)
    return suppress(_table(boxes, margin), gpu_polygon.iou, iou_threshold, block_rows=_ROWS, margin=margin)


def _fill_every_pair(output: Tensor, a: Tensor, b: Tensor, margin: float, function: Any) -> None:
    plan = gpu_plan.every_pair(len(a), len(b), _ROWS)
    pairwise(plan, _table(a, margin), _table(b, margin), len(a), len(b), output, margin, FUNCTION=function)


def _table(boxes: Tensor, margin: float) -> Tensor:
    count, columns = boxes.shape
    table = boxes.new_empty((len(Box._fields), count), dtype=torch.float32)
    plan = launch(ceil_div(count, THREADS), BOXES=THREADS)
    _tabulate_with_margin(plan, boxes, *boxes.stride(), count, margin, table, COLUMNS=columns)
    return table


@kernel
def _aligned_polygons(
    a: tl.tensor,
    b: tl.tensor,
    pairs: Size,
    margin: tl.tensor,
    output: tl.tensor,
    PAIRS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (pairs,) `output` from two tables."""
    pair = program(INDEX) * PAIRS + tl.arange(0, PAIRS)[:, None]
    wanted = pair < pairs
    shared = gpu_polygon.area(load_boxes(a, pairs, pair, wanted), load_boxes(b, pairs, pair, wanted), margin)
    tl.store(output + pair, shared, mask=wanted)


@kernel
def _tabulate_with_margin(
    boxes: tl.tensor,
    box_stride: Size,
    column_stride: Size,
    count: Size,
    margin: tl.tensor,
    table: tl.tensor,
    COLUMNS: tl.constexpr,
    BOXES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (9, count) `table` from (count, COLUMNS) `boxes`.

    The half sides stay as they are given, whatever their sign. The circle holds the margin too, and only a value that
    is not finite makes a box void.
    """
    index = program(INDEX) * BOXES + tl.arange(0, BOXES)
    wanted = index < count
    x, y, dx, dy, yaw = read_footprints(boxes + index * box_stride, tl.cast(column_stride, INDEX), wanted, COLUMNS)
    grown_x = tl.abs(dx) * 0.5 + margin
    grown_y = tl.abs(dy) * 0.5 + margin
    is_valid = is_finite(x) & is_finite(y) & is_finite(grown_x) & is_finite(grown_y) & is_finite(yaw)
    radius = tl.where(is_valid, hypotenuse(grown_x, grown_y), float("-inf"))
    cos, sin = cos_and_sin(tl.where(is_valid, yaw, 0.0))
    unused = tl.zeros(x.shape, tl.float32)
    store_boxes(table, count, index, wanted, Box(x, y, unused, dx * 0.5, dy * 0.5, unused, cos, sin, radius))
