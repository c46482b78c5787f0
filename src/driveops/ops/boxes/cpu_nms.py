"""Suppression. Each class has a k-d tree of its centres, and a box meets only the kept boxes of the leaves near it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, flag_bits, lanes
from driveops.ops.boxes.cpu_geometry import are_near, load_boxes, overlap, repeat_box
from driveops.ops.boxes.table import IOU, Box, by_falling_score, make_table
from driveops.ops.points.cpu_tree import Cloud, Forest, Point, Tree, box_distance, plant, point_at, tree_of
from driveops.ops.points.plan import plan_scans

_LEAF_SIZE = 64
_FIELDS, _RADIUS = len(Box._fields), Box._fields.index("radius")


class Kept(NamedTuple):
    """The boxes of one class that have been kept so far."""

    tables: Buffer  # (leaves, 9, _LEAF_SIZE)
    counts: Buffer  # (leaves,)
    radii: Buffer  # (nodes,): the largest below a node, or −inf.


def nms_bev(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    count, ranked = len(boxes), by_falling_score(scores)
    # Each class becomes a run of its own, still in the order of the scores.
    classes, ranks = (torch.zeros_like(ranked) if labels is None else labels[ranked].long()).sort(stable=True)
    sizes = classes.unique_consecutive(return_counts=True)[1]
    table = make_table(boxes[ranked[ranks]], torch.float64, solid=False)
    planted = plant(table[:3], torch.nn.functional.pad(sizes.cumsum(0), (1, 0)), _LEAF_SIZE)

    longest = max(sizes.tolist(), default=0)
    leaves = 2 * longest // _LEAF_SIZE + 1
    tables, radii = Scratch(leaves * _FIELDS * _LEAF_SIZE, torch.float64), Scratch(2 * leaves, torch.float64)
    kept = Kept(tables, Scratch(leaves, torch.int64), radii)  # type: ignore[arg-type]
    plan, keep = plan_scans(len(sizes), count, settings.current_platform()), memory.empty(count, torch.bool)
    scratch = (kept, Scratch(longest, torch.int64), Scratch(64, torch.int64))
    _suppress(plan, *planted, table, ranks, iou_threshold, keep, *scratch)
    return ranked[keep]


@kernel
def _suppress(
    share: Share,
    centres: Cloud,
    forest: Forest,
    table: Buffer,
    ranks: Buffer,
    threshold: float,
    keep: Buffer,
    kept: Kept,
    leaf_of: Buffer,
    stack: Buffer,
) -> None:
    for run in range(share.start, share.stop):
        tree, first = tree_of(forest, run), centres.bounds[run]
        fill_row(kept.radii, -math.inf, 2 * tree.leaves)
        for leaf in range(tree.leaves):
            kept.counts[leaf] = 0
            for slot in range(_LEAF_SIZE):
                if not math.isnan(tree.slots[3 * leaf * _LEAF_SIZE + slot]):
                    leaf_of[tree.indices[leaf * _LEAF_SIZE + slot]] = leaf
        for index in range(first, centres.bounds[run + 1]):
            box, radius = repeat_box(table, centres.total, index), table[_RADIUS * centres.total + index]
            leaf = leaf_of[index - first]
            is_beaten = _is_beaten(tree, kept, leaf, box, point_at(centres, index), radius, threshold, stack)
            keep[ranks[index]] = 0 if is_beaten else 1
            if not is_beaten:
                _keep(tree, kept, leaf, table + index, centres.total)


@inline
def _is_beaten(
    tree: Tree, kept: Kept, leaf: int, box: Box, centre: Point, radius: float, threshold: float, stack: Buffer
) -> bool:
    """The search begins in the box's own leaf, where a better box is likeliest, and widens a level at a time."""
    searched = tree.leaves + leaf
    stack[0], depth = searched, 1
    while depth or searched > 1:
        if depth:
            depth -= 1
            node = stack[depth]
        else:
            node, searched = searched ^ 1, searched // 2
        reach = kept.radii[node] + radius
        if not box_distance(tree, node, centre) < reach * abs(reach):
            continue
        if node < tree.leaves:
            stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
            depth += 2
            continue
        rivals, count = kept.tables + (node - tree.leaves) * _FIELDS * _LEAF_SIZE, kept.counts[node - tree.leaves]
        for i in range(0, count, lanes(rivals)):
            is_near = flag_bits(are_near(box, rivals, _LEAF_SIZE, i, count - i))
            if is_near and flag_bits(overlap(load_boxes(rivals, _LEAF_SIZE, i, count - i), box, IOU) > threshold):
                return True
    return False


@inline
def _keep(tree: Tree, kept: Kept, leaf: int, fields: Buffer, pitch: int) -> None:
    for field in range(_FIELDS):
        kept.tables[(leaf * _FIELDS + field) * _LEAF_SIZE + kept.counts[leaf]] = fields[field * pitch]
    kept.counts[leaf] += 1
    node, radius = tree.leaves + leaf, fields[_RADIUS * pitch]
    while node and kept.radii[node] < radius:
        kept.radii[node] = radius
        node //= 2
