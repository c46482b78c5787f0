"""Suppression by the exact IoU: it ranks the boxes, makes their table, and lists those that `suppress` keeps."""

import torch
from torch import Tensor

from driveops.core import memory
from driveops.core.data_dependent import InTwoSteps
from driveops.core.plan import SERIAL
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, flag_bits, lanes
from driveops.ops._shared.boxes.cpu_geometry import are_near, load_boxes, may_share, overlap, repeat_box
from driveops.ops._shared.boxes.cpu_table import FIELDS, HALF_X, HALF_Y, Rows, Table, describe_box, plan_table
from driveops.ops._shared.boxes.table import IOU, by_falling_score
from driveops.ops.boxes.cpu_ranking import group_by_class, one_run, rank
from driveops.ops.boxes.cpu_suppression import suppress


def _kept_first(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> tuple[Tensor, Tensor]:
    """(N,) entries that begin with the kept rows, and (1,) their number."""
    if threshold >= 1:  # No IoU is above 1.
        ranked = by_falling_score(scores)
        return ranked, ranked.new_full((1,), len(ranked))
    rows = Rows(*boxes.shape, *boxes.stride())
    ranked = rank(scores)
    order, runs = (ranked, one_run(rows.boxes)) if labels is None else group_by_class(ranked, labels)
    table = memory.empty(FIELDS * rows.boxes, torch.float64)
    areas = memory.empty(rows.boxes, torch.float64)
    _tabulate_in_order(plan_table(rows.boxes), boxes, rows, order, table, areas)
    keep = suppress(Table(table, FIELDS, rows.boxes), areas, runs, threshold, _is_beaten_by_iou, context=None)
    total = memory.empty(1, torch.int64)
    _move_kept_forward(SERIAL, order, keep, rows.boxes, Scratch(rows.boxes, torch.bool), ranked, total)
    return ranked, total


def _take_kept(listed: tuple[Tensor, Tensor], *_: object) -> Tensor:
    rows, total = listed
    return rows.resize_(total.tolist()[0])


nms_bev = InTwoSteps(_kept_first, _take_kept)


@kernel
def _tabulate_in_order(share: Share, boxes: Buffer, rows: Rows, order: Buffer, table: Buffer, areas: Buffer) -> None:
    for column in range(share.start, share.stop):
        describe_box(boxes + order[column] * rows.row_stride, rows, False, table + column)
        areas[column] = 4 * table[HALF_X * rows.boxes + column] * table[HALF_Y * rows.boxes + column]


@kernel
def _move_kept_forward(
    share: Share, order: Buffer, keep: Buffer, count: int, by_row: Buffer, ranked: Buffer, total: Buffer
) -> None:
    """`keep` has a flag for each row in `order`, which may be `ranked` itself."""
    for column in range(count):
        by_row[order[column]] = keep[column]
    kept = 0
    for place in range(count):
        if by_row[ranked[place]]:
            ranked[kept] = ranked[place]
            kept += 1
    total[0] = kept


@inline
def _is_beaten_by_iou(table: Table, column: int, rivals: Table, count: int, threshold: float, _: None) -> bool:
    box = repeat_box(table.values, table.pitch, column)
    part_needed = threshold / (1 + threshold)  # Of the two areas together.
    for first in range(0, count, lanes(rivals.values)):
        if not flag_bits(are_near(box, rivals.values, rivals.pitch, first, count - first)):
            continue
        others = load_boxes(rivals.values, rivals.pitch, first, count - first)
        areas = (box.half_x * box.half_y + others.half_x * others.half_y) * 4
        if may_share(box, others, areas * part_needed) and flag_bits(overlap(others, box, IOU) > threshold):
            return True
    return False
