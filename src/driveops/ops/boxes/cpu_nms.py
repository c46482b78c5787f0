"""Suppression. Each class has a tree of its boxes, and a box meets only the kept boxes of leaves that could beat it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, replay, settings
from driveops.core.plan import SERIAL
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, absolute, flag_bits, lanes, where
from driveops.ops._shared.boxes.cpu_geometry import are_near, load_boxes, overlap, repeat_box, turned_back
from driveops.ops._shared.boxes.cpu_table import FIELDS, Rows, describe_box, plan_table
from driveops.ops._shared.boxes.table import IOU, Box, by_falling_score
from driveops.ops._shared.scans import plan_scans
from driveops.ops.boxes.cpu_box_tree import (
    BoxTree,
    Spine,
    build_tree,
    may_suppress,
    most_nodes,
    put_box,
    scratch_for_tree,
)
from driveops.ops.boxes.cpu_ranking import Runs, group_by_class, one_run, rank

_X, _Y, _Z, _HALF_X, _HALF_Y, _HALF_Z, _COS, _SIN, _RADIUS = range(len(Box._fields))
_ROUNDING = 1e-12  # Of a length, relative to the boxes' own.


class Table(NamedTuple):
    """Boxes as columns. The rows are the fields of `Box`, and then any that a test of overlap wants."""

    values: Buffer  # (fields, pitch)
    fields: int
    pitch: int


class Search(NamedTuple):
    """One core's scratch, for one class at a time."""

    tree: BoxTree
    leaves: Buffer  # (boxes,): the leaf of each, or 0 for a void box.
    kept: Buffer  # (boxes · fields,): for each leaf, a table of its kept boxes with room for them all.
    kept_counts: Buffer  # (nodes,): how many a leaf has; for another node, 1 if there are any below it.
    stack: Buffer


# Takes the table, a box's column in it, some kept boxes, their number, the threshold and the caller's own context.
IsBeaten = Callable[[Table, int, Table, int, float, Any], bool]


def nms_bev(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    if iou_threshold >= 1:  # No IoU is above 1.
        return by_falling_score(scores)
    rows, total = replay.run(_kept_first, (boxes, scores, labels, iou_threshold))
    return rows.resize_(total.tolist()[0])


def _kept_first(boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float) -> tuple[Tensor, Tensor]:
    """(N,) entries that begin with the kept rows, and (1,) their number."""
    rows = Rows(*boxes.shape, *boxes.stride())
    ranked = rank(scores)
    order, runs = (ranked, one_run(rows.boxes)) if labels is None else group_by_class(ranked, labels)
    table = memory.empty(FIELDS * rows.boxes, torch.float64)
    areas = memory.empty(rows.boxes, torch.float64)
    _tabulate_in_order(plan_table(rows.boxes), boxes, rows, order, table, areas)
    keep = suppress(table.view(FIELDS, rows.boxes), areas, runs, threshold, _is_beaten_by_iou, context=None)
    total = memory.empty(1, torch.int64)
    _move_kept_forward(SERIAL, order, keep, rows.boxes, Scratch(rows.boxes, torch.bool), ranked, total)
    return ranked, total


@kernel
def _tabulate_in_order(share: Share, boxes: Buffer, rows: Rows, order: Buffer, table: Buffer, areas: Buffer) -> None:
    for column in range(share.start, share.stop):
        describe_box(boxes + order[column] * rows.row_stride, rows, False, table + column)
        areas[column] = 4 * table[_HALF_X * rows.boxes + column] * table[_HALF_Y * rows.boxes + column]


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
    for i in range(0, count, lanes(rivals.values)):
        if not flag_bits(are_near(box, rivals.values, rivals.pitch, i, count - i)):
            continue
        others = load_boxes(rivals.values, rivals.pitch, i, count - i)
        if _may_exceed(box, others, threshold) and flag_bits(overlap(others, box, IOU) > threshold):
            return True
    return False


@inline
def _may_exceed(box: Box, others: Box, threshold: float) -> bool:
    """A quick bound on the IoUs, from what the box shares with rectangles round the others that are parallel to it."""
    x, y = turned_back(others.x - box.x, others.y - box.y, box)
    cos, sin = turned_back(others.cos, others.sin, box)
    half_x = others.half_x * absolute(cos) + others.half_y * absolute(sin)
    half_y = others.half_x * absolute(sin) + others.half_y * absolute(cos)
    rounding = (box.radius + others.radius) * _ROUNDING
    length = _shared_length(box.half_x, half_x, x) + rounding
    width = _shared_length(box.half_y, half_y, y) + rounding
    areas = (box.half_x * box.half_y + others.half_x * others.half_y) * 4
    is_below = (length < 0) | (width < 0) | (length * width * (1 + threshold) < areas * threshold)
    return (flag_bits(others.radius > 0) & ~flag_bits(is_below)) != 0


@inline
def _shared_length(half: Vector, other_half: Vector, offset: Vector) -> Vector:
    """Of two intervals; negative if they are apart."""
    high = where(offset + other_half < half, offset + other_half, half)
    low = where(offset - other_half > half * -1, offset - other_half, half * -1)
    return high - low


def suppress(table: Tensor, areas: Tensor, runs: Runs, threshold: float, is_beaten: IsBeaten, context: Any) -> Tensor:
    """Greedy suppression, as (N,) flags of the boxes that are kept.

    Args:
        table: (fields, N) in f64, as for `Table`: class after class, and within each the best first.
        areas: (N,) in f64, as they count in a union.
        threshold: Not negative.
        is_beaten: Whether a box's IoU with any of some others is above the threshold. The shared area that it goes by
            may not exceed the true one of the table's boxes.
    """
    fields, count = table.shape
    longest = runs.longest

    search = Search(
        tree=scratch_for_tree(longest),
        leaves=Scratch(longest, torch.int64),  # type: ignore[arg-type]
        kept=Scratch(longest * fields, torch.float64),  # type: ignore[arg-type]
        kept_counts=Scratch(most_nodes(longest), torch.int64),  # type: ignore[arg-type]
        stack=Scratch(longest + 1, torch.int64),  # type: ignore[arg-type]
    )
    boxes = Table(table, fields, count)  # type: ignore[arg-type]
    keep = memory.empty(count, torch.bool)
    plan = plan_scans(runs.classes, count, settings.current_platform())
    _suppress(plan, boxes, areas, runs.bounds, float(threshold), is_beaten, context, keep, search)
    return keep


@kernel
def _suppress(
    share: Share,
    table: Table,
    areas: Buffer,
    bounds: Buffer,
    threshold: float,
    is_beaten: IsBeaten,
    context: Any,
    keep: Buffer,
    search: Search,
) -> None:
    for label in range(share.start, share.stop):
        first = bounds[label]
        size = bounds[label + 1] - first
        boxes = _from(table, first)
        _prepare(search, boxes, areas + first, size, threshold)
        for column in range(size):
            keep[first + column] = 1
            if search.leaves[column] == 0:
                continue
            spine = _spine_of(boxes, areas + first, column)
            if _finds_better(search, boxes, column, spine, threshold, is_beaten, context):
                keep[first + column] = 0
            else:
                _add_kept(search, boxes, column)


@inline
def _from(table: Table, column: int) -> Table:
    return Table(table.values + column, table.fields, table.pitch)


@inline
def value_at(table: Table, field: int, column: int) -> float:
    return table.values[field * table.pitch + column]


@inline
def _spine_of(boxes: Table, areas: Buffer, column: int) -> Spine:
    half_x = value_at(boxes, _HALF_X, column)
    half_y = value_at(boxes, _HALF_Y, column)
    cos = value_at(boxes, _COS, column)
    sin = value_at(boxes, _SIN, column)
    return Spine(
        x=value_at(boxes, _X, column),
        y=value_at(boxes, _Y, column),
        cos=cos if half_x >= half_y else -sin,
        sin=sin if half_x >= half_y else cos,
        half_length=max(half_x, half_y),
        half_width=min(half_x, half_y),
        area=areas[column],
    )


@inline
def _prepare(search: Search, boxes: Table, areas: Buffer, size: int, threshold: float) -> None:
    """Builds the tree of a class. Void boxes overlap nothing, and stay out of it."""
    tree = search.tree
    count = 0
    for column in range(size):
        search.leaves[column] = 0
        if value_at(boxes, _RADIUS, column) > -math.inf:
            put_box(tree, count, column, _spine_of(boxes, areas, column))
            count += 1
    if count == 0:
        return
    for node in range(1, build_tree(tree, count, threshold)):
        search.kept_counts[node] = 0
        if tree.first_children[node] == 0:
            for place in range(tree.starts[node], tree.stops[node]):
                search.leaves[tree.rows[place]] = node


@inline
def _finds_better(
    search: Search, boxes: Table, column: int, spine: Spine, threshold: float, is_beaten: IsBeaten, context: Any
) -> bool:
    """The search begins in the box's own leaf, where a better box is likeliest, and widens a level at a time."""
    tree = search.tree
    own_leaf = search.leaves[column]
    searched = own_leaf  # The node whose boxes have all been seen, or are on the stack.
    search.stack[0] = own_leaf
    depth = 1
    while depth or searched > 1:
        if depth:
            depth -= 1
            node = search.stack[depth]
        else:
            node = searched ^ 1  # Its sibling.
            searched = tree.parents[searched]
        count = search.kept_counts[node]
        if count == 0 or (node != own_leaf and not may_suppress(tree, node, spine, threshold)):
            continue
        child = tree.first_children[node]
        if child:
            search.stack[depth] = child
            search.stack[depth + 1] = child + 1
            depth += 2
        elif is_beaten(boxes, column, _kept_in(search, node, boxes.fields), count, threshold, context):
            return True
    return False


@inline
def _kept_in(search: Search, leaf: int, fields: int) -> Table:
    start = search.tree.starts[leaf]
    return Table(search.kept + start * fields, fields, pitch=search.tree.stops[leaf] - start)


@inline
def _add_kept(search: Search, boxes: Table, column: int) -> None:
    leaf = search.leaves[column]
    kept = _kept_in(search, leaf, boxes.fields)
    count = search.kept_counts[leaf]
    # Identical boxes need not suppress one another, as with padding that has a margin, but one stands for them all.
    if count and _is_same(boxes, column, kept, count - 1):
        return
    for field in range(boxes.fields):
        kept.values[field * kept.pitch + count] = value_at(boxes, field, column)
    search.kept_counts[leaf] = count + 1
    node = search.tree.parents[leaf]
    while node and not search.kept_counts[node]:
        search.kept_counts[node] = 1
        node = search.tree.parents[node]


@inline
def _is_same(table: Table, column: int, other: Table, other_column: int) -> bool:
    field = 0
    while field < table.fields and value_at(table, field, column) == value_at(other, field, other_column):
        field += 1
    return field == table.fields
