"""The nearest neighbours. A query walks its scan's tree, nearer child first, and keeps a sorted list of the best."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.vector import Buffer, cast, flag_bits, lanes, lowest_bit, store
from driveops.ops.points.cpu_fitted_bounds import Fits, fitted_bounds, forget_fits, scratch_for_fits
from driveops.ops.points.cpu_tree import (
    MOST_LEVELS,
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
from driveops.ops.points.plan import plan_queries

_LEAF_SIZE = 32
_USUAL_NODES = 48  # A query that opens more, beyond one for each neighbour, starts again with fitted bounds.


class Neighbours(NamedTuple):
    """k for each query, in rising order of distance and then of index."""

    squares: Buffer
    indices: Buffer
    k: int


class Walk(NamedTuple):
    """One core's scratch."""

    nodes: Buffer  # A stack of those that are still to be visited,
    gaps: Buffer  # and the least squared distance to each.
    leaf_squares: Buffer
    fits: Fits


def knn(
    output: list[Tensor], points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, k: int
) -> None:
    squares, indices = output
    cloud = make_cloud(points, counts)
    forest = build_forest(cloud, _LEAF_SIZE)
    walk = Walk(
        nodes=Scratch(MOST_LEVELS, torch.int64),  # type: ignore[arg-type]
        gaps=Scratch(MOST_LEVELS, squares.dtype),  # type: ignore[arg-type]
        leaf_squares=Scratch(_LEAF_SIZE, squares.dtype),  # type: ignore[arg-type]
        fits=scratch_for_fits(count_leaves(max(scan_sizes(cloud), default=0), _LEAF_SIZE)),
    )
    neighbours = Neighbours(squares, indices, k)  # type: ignore[arg-type]
    is_stacked = counts is not None
    plan = plan_queries(queries.shape[:-1].numel(), k, settings.current_platform())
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
        if not _search(tree, point, best, walk, use_fits=False):
            _search_with_fits(tree, point, best, walk)
            last_hard = query
        if is_stacked:
            for slot in range(k):
                if best.indices[slot] >= 0:
                    best.indices[slot] += cloud.bounds[scan]


@inline
def _search(tree: Tree, point: Point, best: Neighbours, walk: Walk, use_fits: bool) -> bool:
    """Fills `best`, and says whether it finished. Without fits it gives up after an unusual number of nodes."""
    for slot in range(best.k):
        best.squares[slot] = math.inf
        best.indices[slot] = -1
    if tree.leaves == 0 or not is_finite(point):
        return True
    nodes_left = _USUAL_NODES + best.k
    walk.nodes[0] = 1
    walk.gaps[0] = 0.0
    depth = 1
    while depth:
        depth -= 1
        node = walk.nodes[depth]
        gap = walk.gaps[depth]
        while node < tree.leaves and _belongs_before(gap, tree.lowest[node], best, best.k - 1):
            left = _gap(tree, 2 * node, point, walk.fits, use_fits)
            right = _gap(tree, 2 * node + 1, point, walk.fits, use_fits)
            node = 2 * node + (right < left)
            gap = min(left, right)
            walk.nodes[depth] = node ^ 1  # Its sibling.
            walk.gaps[depth] = max(left, right)
            depth += 1
            nodes_left -= 1
        if nodes_left < 0 and not use_fits:
            return False
        if node >= tree.leaves and _belongs_before(gap, tree.lowest[node], best, best.k - 1):
            _offer_leaf(tree, node - tree.leaves, point, best, walk.leaf_squares)
    return True


@helper
def _search_with_fits(tree: Tree, point: Point, best: Neighbours, walk: Walk) -> None:
    """A function of its own, to keep the usual search's code small."""
    _search(tree, point, best, walk, use_fits=True)


@inline
def _gap(tree: Tree, node: int, point: Point, fits: Fits, use_fits: bool) -> float:
    """No point of the node has a lower squared distance."""
    gap = box_distance(tree.boxes, node, point)
    if use_fits:
        fitted, _ = fitted_bounds(fits, tree, node, point)
        if fitted > gap:
            return cast(gap, fitted)
    return gap


@inline
def _belongs_before(square: float, index: int, best: Neighbours, place: int) -> bool:
    other_square = best.squares[place]
    return (square < other_square) | ((square == other_square) & (index < best.indices[place]))


@inline
def _offer_leaf(tree: Tree, leaf: int, point: Point, best: Neighbours, leaf_squares: Buffer) -> None:
    """Inserts its nearer points into `best`."""
    candidates = 0  # A bit for each slot.
    for slot in range(0, _LEAF_SIZE, lanes(leaf_squares)):
        squares = leaf_distances(tree, leaf, slot, point)
        store(leaf_squares, slot, squares)
        candidates |= flag_bits(squares <= best.squares[best.k - 1]) << slot
    while candidates:
        slot = lowest_bit(candidates)
        candidates &= candidates - 1
        square = leaf_squares[slot]
        index = tree.indices[leaf * _LEAF_SIZE + slot]
        place = best.k - 1
        if _belongs_before(square, index, best, place):
            while place and _belongs_before(square, index, best, place - 1):
                best.squares[place] = best.squares[place - 1]
                best.indices[place] = best.indices[place - 1]
                place -= 1
            best.squares[place] = square
            best.indices[place] = index
