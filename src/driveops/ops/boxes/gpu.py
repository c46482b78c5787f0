"""No multiply-add is fused, so a box is exactly parallel to itself, and a point is in the same box as on a CPU."""

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from driveops.core import checks
from driveops.core.gpu_plan import platform_of
from driveops.core.plan import ceil_div
from driveops.gpu.kernel import kernel, load_f32, program, split
from driveops.ops._shared.boxes.gpu_geometry import load_boxes, overlap, turned_back
from driveops.ops._shared.boxes.table import by_falling_score, make_table
from driveops.ops.boxes import gpu_plan


def box_overlap(output: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    plan, tables = gpu_plan.box_overlap(platform_of(a.device), a, b), (_table(a, measure), _table(b, measure))
    _pairwise(plan, *tables, len(a), len(b), output, MEASURE=measure, enable_fp_fusion=False)


def aligned_box_overlap(output: Tensor, a: Tensor, b: Tensor, measure: str) -> None:
    plan, tables = gpu_plan.aligned_box_overlap(platform_of(a.device), a), (_table(a, measure), _table(b, measure))
    _aligned(plan, *tables, output.numel(), output, MEASURE=measure, enable_fp_fusion=False)


def nms_bev(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    """The GPU marks which boxes each would suppress. The host then sweeps down the ranking."""
    count, words, ranked = len(boxes), ceil_div(len(boxes), gpu_plan.WORD_BITS), by_falling_score(scores)
    checks.fits_memory("every pair of boxes", 4 * count * words)
    mask = boxes.new_zeros((count, words), dtype=torch.int32)
    plan = gpu_plan.box_overlap(platform_of(boxes.device), boxes, boxes)
    classes = None if labels is None else labels[ranked]
    _mark(plan, _table(boxes[ranked], "iou"), classes, count, iou_threshold, mask, enable_fp_fusion=False)
    beaten, kept = np.zeros(4 * words, np.uint8), []
    for index, row in enumerate(mask.cpu().numpy().view(np.uint8)):
        if not beaten[index >> 3] >> (index & 7) & 1:
            kept.append(index)
            beaten |= row
    return ranked[ranked.new_tensor(kept)]


def points_in_boxes(output: Tensor, points: Tensor, boxes: Tensor, every_box: bool) -> None:
    plan, table = gpu_plan.points_in_boxes(platform_of(points.device), points), _table(boxes, "iou_3d")
    sizes = (*points.shape[-2:], boxes.shape[-2], table.shape[1])
    _find_boxes(plan, points.contiguous(), table, *sizes, output, EVERY_BOX=every_box, enable_fp_fusion=False)


def _table(boxes: Tensor, measure: str) -> Tensor:
    return make_table(boxes, torch.float32, solid=measure == "iou_3d")


@kernel
def _pairwise(
    a: tl.tensor,
    b: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    output: tl.tensor,
    MEASURE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    row_block, column_block = split(program(INDEX), tl.cdiv(columns, COLUMNS))
    row = row_block * ROWS + tl.arange(0, ROWS)[:, None]
    column = column_block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    result = overlap(load_boxes(a, rows, row, row < rows), load_boxes(b, columns, column, column < columns), MEASURE)
    tl.store(output + row * columns + column, result, mask=(row < rows) & (column < columns))


@kernel
def _aligned(
    a: tl.tensor,
    b: tl.tensor,
    pairs: tl.tensor,
    output: tl.tensor,
    MEASURE: tl.constexpr,
    PAIRS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    pair = program(INDEX) * PAIRS + tl.arange(0, PAIRS)
    result = overlap(load_boxes(a, pairs, pair, pair < pairs), load_boxes(b, pairs, pair, pair < pairs), MEASURE)
    tl.store(output + pair, result, mask=pair < pairs)


@kernel
def _mark(
    table: tl.tensor,
    classes: tl.tensor,
    count: tl.tensor,
    threshold: tl.tensor,
    mask: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Sets bit j of row i if box i would suppress the later box j."""
    row_block, word = split(program(INDEX), tl.cdiv(count, COLUMNS))
    if (word + 1) * COLUMNS > row_block * ROWS:
        row, bit = row_block * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
        column = word * COLUMNS + bit
        better, worse = load_boxes(table, count, row, row < count), load_boxes(table, count, column, column < count)
        beats = (overlap(better, worse, "iou") > threshold) & (column > row)
        if classes is not None:
            beats &= tl.load(classes + row, mask=row < count) == tl.load(classes + column, mask=column < count)
        bits = tl.sum(beats.to(tl.int32) << bit, axis=1, keep_dims=True)
        tl.store(mask + row * tl.cdiv(count, COLUMNS) + word, bits, mask=row < count)


@kernel
def _find_boxes(
    points: tl.tensor,
    table: tl.tensor,
    per_batch: tl.tensor,
    features: tl.tensor,
    boxes: tl.tensor,
    all_boxes: tl.tensor,
    output: tl.tensor,
    EVERY_BOX: tl.constexpr,
    POINTS: tl.constexpr,
    BOXES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    batch, block = split(program(INDEX), tl.cdiv(per_batch, POINTS))
    within = block * POINTS + tl.arange(0, POINTS)[:, None]
    point, wanted = batch * per_batch + within, within < per_batch
    at = points + point * features
    x, y, z = load_f32(at, wanted), load_f32(at + 1, wanted), load_f32(at + 2, wanted)
    found = tl.zeros((POINTS, 1), INDEX) + boxes
    for first in range(0, boxes, BOXES):
        index = first + tl.arange(0, BOXES)[None, :]
        box = load_boxes(table, all_boxes, batch * boxes + index, index < boxes)
        along, beside = turned_back(x - box.x, y - box.y, box.cos, box.sin)
        inside = (tl.abs(along) <= box.half_x) & (tl.abs(beside) <= box.half_y)
        inside &= (tl.abs(z - box.z) <= box.half_z) & (box.radius > 0)
        if EVERY_BOX:
            tl.store(output + point * boxes + index, inside, mask=wanted & (index < boxes))
        else:
            found = tl.minimum(found, tl.min(tl.where(inside, index, boxes), axis=1, keep_dims=True))
    if not EVERY_BOX:
        tl.store(output + point, tl.where(found < boxes, found, -1), mask=wanted)
