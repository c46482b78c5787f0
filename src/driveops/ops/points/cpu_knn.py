"""The nearest neighbours. A query walks its scan's tree, and keeps a sorted list of the best."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, cast, flag_bits, lanes, load, lowest_bit, store
from driveops.ops.points import plan as cpu_plan
from driveops.ops.points.cpu_fitted_bounds import Fits, fitted_bounds, forget_fits, scratch_for_fits
from driveops.ops.points.cpu_tree import (
    Cloud,
    Forest,
    Point,
    Tree,
    box_distance,
    count_leaves,
    is_finite,
    is_same,
    leaf_distances,
    make_cloud,
    point_at,
    scan_of,
    scan_sizes,
    tree_of,
)
from driveops.ops.points.cpu_tree_building import build_forest

_LEAF_SIZE = 32
_USUAL_NODES = 40  # A query that opens more, beyond one for every two neighbours, starts again with fitted bounds.


class Neighbours(NamedTuple):
    """k for each query, in rising order of distance and then of index."""

    squares: Buffer
    indices: Buffer
    k: int


class Walk(NamedTuple):
    """One core's scratch."""

    nodes: Buffer  # A stack or a heap of those that are still to be visited,
    gaps: Buffer  # and the least squared distance to each.
    leaf_squares: Buffer
    fits: Fits


def knn(
    output: list[Tensor], points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, k: int
) -> None:
    squares, indices = output
    cloud = make_cloud(points, counts)
    forest = build_forest(cloud, _LEAF_SIZE)
    leaves = count_leaves(max(scan_sizes(cloud), default=0), _LEAF_SIZE)
    walk = Walk(
        nodes=Scratch(leaves, torch.int64),  # type: ignore[arg-type]
        gaps=Scratch(leaves, squares.dtype),  # type: ignore[arg-type]
        leaf_squares=Scratch(_LEAF_SIZE, squares.dtype),  # type: ignore[arg-type]
        fits=scratch_for_fits(leaves),
    )
    neighbours = Neighbours(squares, indices, k)  # type: ignore[arg-type]
    is_stacked = counts is not None
    plan = cpu_plan.knn(settings.current_platform(), points, queries, counts, query_counts, k)
    _find_nearest(plan, cloud, forest, make_cloud(queries, query_counts), is_stacked, neighbours, walk)


@kernel
def _find_nearest(
    share: Share, cloud: Cloud, forest: Forest, queries: Cloud, is_stacked: int, output: Neighbours, walk: Walk
) -> None:
    k = output.k
    scan = -1
    last_hard = -1  # The scan's last query that needed fitted bounds. Padding repeats one query many times.
    for query in range(share.start, share.stop):
        if query >= queries.bounds[scan + 1]:
            scan = scan_of(queries, query, scan)
            forget_fits(walk.fits, tree_of(forest, scan))
            last_hard = -1
        tree = tree_of(forest, scan)
        point = point_at(queries, query)
        best = Neighbours(output.squares + query * k, output.indices + query * k, k)
        if last_hard >= 0 and is_same(point, point_at(queries, last_hard)):
            for slot in range(k):
                best.squares[slot] = output.squares[last_hard * k + slot]
                best.indices[slot] = output.indices[last_hard * k + slot]
            continue
        if not _search_depth_first(tree, point, best, walk):
            _search_best_first(tree, point, best, walk)
            last_hard = query
        if is_stacked:
            for slot in range(k):
                if best.indices[slot] >= 0:
                    best.indices[slot] += cloud.bounds[scan]


@inline
def _search_depth_first(tree: Tree, point: Point, best: Neighbours, walk: Walk) -> bool:
    """Fills `best`, nearer child first. After an unusual number of nodes it gives up, and says False."""
    _clear(best)
    if tree.leaves == 0 or not is_finite(point):
        return True
    nodes_left = _USUAL_NODES + best.k // 2
    filled = 0
    walk.nodes[0] = 1
    walk.gaps[0] = 0.0
    depth = 1
    while depth and nodes_left > 0:
        depth -= 1
        node = walk.nodes[depth]
        gap = walk.gaps[depth]
        while node < tree.leaves and _beats_worst(gap, tree.lowest[node], best):
            left = box_distance(tree.boxes, 2 * node, point)
            right = box_distance(tree.boxes, 2 * node + 1, point)
            node = 2 * node + (right < left)
            gap = min(left, right)
            walk.nodes[depth] = node ^ 1  # Its sibling.
            walk.gaps[depth] = max(left, right)
            depth += 1
            nodes_left -= 1
        if node >= tree.leaves and _beats_worst(gap, tree.lowest[node], best):
            filled = _offer_leaf(tree, node - tree.leaves, point, best, filled, walk.leaf_squares)
    return depth == 0


@helper
def _search_best_first(tree: Tree, point: Point, best: Neighbours, walk: Walk) -> None:
    """Fills `best` anew, by fitted bounds and always from the nearest node. It opens the fewest, at a higher price."""
    limit = best.squares[best.k - 1]  # What the search that gave up had reached.
    _clear(best)
    filled = 0
    waiting = _push(tree, walk, 0, node=1, gap=cast(limit, 0))
    while waiting and _beats_worst(walk.gaps[0], tree.lowest[walk.nodes[0]], best):
        node = walk.nodes[0]
        waiting = _pop(tree, walk, waiting)
        if node >= tree.leaves:
            filled = _offer_leaf(tree, node - tree.leaves, point, best, filled, walk.leaf_squares)
            continue
        for child in range(2 * node, 2 * node + 2):
            gap = box_distance(tree.boxes, child, point)
            if gap <= limit:
                fitted, _ = fitted_bounds(walk.fits, tree, child, point)
                if fitted > gap:
                    gap = cast(gap, fitted)
            if gap <= limit:
                waiting = _push(tree, walk, waiting, child, gap)


@inline
def _is_nearer(tree: Tree, node: int, gap: float, other_node: int, other_gap: float) -> bool:
    return gap < other_gap or (gap == other_gap and tree.lowest[node] < tree.lowest[other_node])


@inline
def _push(tree: Tree, heap: Walk, size: int, node: int, gap: float) -> int:
    """Adds a node to a binary heap that has the nearest first. Gives the new size."""
    place = size
    while place:
        parent = (place - 1) // 2
        if not _is_nearer(tree, node, gap, heap.nodes[parent], heap.gaps[parent]):
            break
        heap.nodes[place] = heap.nodes[parent]
        heap.gaps[place] = heap.gaps[parent]
        place = parent
    heap.nodes[place] = node
    heap.gaps[place] = gap
    return size + 1


@inline
def _pop(tree: Tree, heap: Walk, size: int) -> int:
    """Removes the nearest node: the hole sinks to the bottom, and the last node rises from it. Gives the new size."""
    last = size - 1
    hole = 0
    while 2 * hole + 1 < last:
        child = 2 * hole + 1
        child += _is_nearer(tree, heap.nodes[child + 1], heap.gaps[child + 1], heap.nodes[child], heap.gaps[child])
        heap.nodes[hole] = heap.nodes[child]
        heap.gaps[hole] = heap.gaps[child]
        hole = child
    if hole != last:
        _push(tree, heap, hole, heap.nodes[last], heap.gaps[last])
    return last


@inline
def _clear(best: Neighbours) -> None:
    for slot in range(best.k):
        best.squares[slot] = math.inf
        best.indices[slot] = -1


@inline
def _beats_worst(square: float, index: int, best: Neighbours) -> bool:
    worst = best.squares[best.k - 1]
    return (square < worst) | ((square == worst) & (index < best.indices[best.k - 1]))


@inline
def _offer_leaf(tree: Tree, leaf: int, point: Point, best: Neighbours, filled: int, leaf_squares: Buffer) -> int:
    """Inserts its nearer points into `best`, which has `filled` neighbours so far. Gives their new number."""
    for slot in range(0, _LEAF_SIZE, lanes(leaf_squares)):
        store(leaf_squares, slot, leaf_distances(tree, leaf, slot, point))
    candidates = _slots_within(leaf_squares, best.squares[best.k - 1])
    while candidates:
        slot = lowest_bit(candidates)
        candidates = without_lowest_bit(candidates)
        square = leaf_squares[slot]
        index = tree.indices[leaf * _LEAF_SIZE + slot]
        if _beats_worst(square, index, best):
            filled = min(filled + 1, best.k)
            _insert(square, index, best, place=filled - 1)
            candidates &= _slots_within(leaf_squares, best.squares[best.k - 1])
    return filled


@inline
def _slots_within(leaf_squares: Buffer, limit: float) -> int:
    """A bit for each slot."""
    bits = 0
    for slot in range(0, _LEAF_SIZE, lanes(leaf_squares)):
        bits |= flag_bits(load(leaf_squares, slot) <= limit) << slot
    return bits


@inline
def _insert(square: float, index: int, best: Neighbours, place: int) -> None:
    """Overwrites that place, and moves forward from it to where it belongs."""
    while place and square <= best.squares[place - 1]:
        if square == best.squares[place - 1] and index > best.indices[place - 1]:
            break
        best.squares[place] = best.squares[place - 1]
        best.indices[place] = best.indices[place - 1]
        place -= 1
    best.squares[place] = square
    best.indices[place] = index
