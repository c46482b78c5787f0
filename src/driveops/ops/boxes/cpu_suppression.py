"""Greedy suppression, by any test of overlap.

Each class has a tree of its boxes, and a box meets only the kept boxes of leaves that could beat it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer
from driveops.ops._shared.boxes.cpu_table import COS, HALF_X, HALF_Y, RADIUS, SIN, Table, X, Y, copy_column, value_at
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
from driveops.ops.boxes.cpu_ranking import Runs


class Search(NamedTuple):
    """One core's scratch, for one class at a time."""

    tree: BoxTree
    leaves: Buffer  # (boxes,): the leaf of each, or 0 for a void box.
    kept: Buffer  # (boxes · fields,): for each leaf, a table of its kept boxes with room for them all.
    kept_counts: Buffer  # (nodes,): how many a leaf has; for another node, 1 if there are any below it.
    stack: Buffer


# Takes the table, a box's column in it, some kept boxes, their number, the threshold and the caller's own context.
IsBeaten = Callable[[Table, int, Table, int, float, Any], bool]


def suppress(table: Table, areas: Tensor, runs: Runs, threshold: float, is_beaten: IsBeaten, context: Any) -> Tensor:
    """Greedy suppression, as (N,) flags of the boxes that are kept.

    Args:
        table: Of N boxes in f64: class after class, and within each the best first.
        areas: (N,) in f64, as they count in a union.
        threshold: Not negative.
        is_beaten: Whether a box's IoU with any of some others is above the threshold. The shared area that it goes by
            may not exceed the true one of the table's boxes.
    """
    count = table.pitch
    longest = runs.longest
    search = Search(
        tree=scratch_for_tree(longest),
        leaves=Scratch(longest, torch.int64),  # type: ignore[arg-type]
        kept=Scratch(longest * table.fields, torch.float64),  # type: ignore[arg-type]
        kept_counts=Scratch(most_nodes(longest), torch.int64),  # type: ignore[arg-type]
        stack=Scratch(longest + 1, torch.int64),  # type: ignore[arg-type]
    )
    keep = memory.empty(count, torch.bool)
    plan = plan_scans(runs.classes, count, settings.current_platform())
    _suppress(plan, table, areas, runs.bounds, float(threshold), is_beaten, context, keep, search)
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
def _spine_of(boxes: Table, areas: Buffer, column: int) -> Spine:
    half_x = value_at(boxes, HALF_X, column)
    half_y = value_at(boxes, HALF_Y, column)
    cos = value_at(boxes, COS, column)
    sin = value_at(boxes, SIN, column)
    return Spine(
        x=value_at(boxes, X, column),
        y=value_at(boxes, Y, column),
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
        if value_at(boxes, RADIUS, column) > -math.inf:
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
    copy_column(boxes, column, kept, count, boxes.fields)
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
