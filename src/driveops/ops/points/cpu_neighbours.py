"""Neighbour queries. A query walks its scan's tree with a stack of the nodes that are still to be visited."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, cast, clear, flag_bits, lanes, load, lowest_bit, store
from driveops.ops.points import scans
from driveops.ops.points.cpu_tree import (
    Cloud,
    Forest,
    Point,
    Tree,
    box_distance,
    corner_distance,
    is_finite,
    leaf_distances,
    plant,
    point_at,
    squared_distances,
    tree_of,
)
from driveops.ops.points.plan import plan_queries
from driveops.ops.points.reference import squared

_LEAF_SIZE = 32
_STACK = Scratch(64, torch.int64)


class Shell(NamedTuple):
    low: float  # Squared, and so is the next.
    high: float
    with_centre: int


def knn(
    output: list[Tensor], points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, k: int
) -> None:
    xyz, plan = scans.coordinates(points), plan_queries(queries.shape[:-1].numel(), k, settings.current_platform())
    _, forest = planted = plant(xyz, scans.bounds(points, counts), _LEAF_SIZE)
    scratch = (_STACK, Scratch(_STACK.size, xyz.dtype), Scratch(forest.leaf_size, xyz.dtype))
    _find_nearest(plan, *planted, _cloud(queries, query_counts), counts is not None, k, *output, *scratch)


def ball_query(
    output: Tensor,
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    samples: int,
    min_radius: float,
    radius: float,
    with_centre: bool,
) -> None:
    plan = plan_queries(queries.shape[:-1].numel(), samples, settings.current_platform())
    # Reading a small scan in order costs less than the walk.
    planted = plant(scans.coordinates(points), scans.bounds(points, counts), _LEAF_SIZE, skipped=512 + 4 * samples)
    low, high = squared(points, min_radius, radius)
    marks = [Scratch(points.shape[-2] // size + 1, torch.int64) for size in (64, 4096)]
    shell, asking = Shell(low, high, with_centre), _cloud(queries, query_counts)
    _find_within(plan, *planted, asking, counts is not None, shell, samples, output, _STACK, *marks, marks[0].size)


def _cloud(points: Tensor, counts: Tensor | None) -> Cloud:
    xyz = scans.coordinates(points)
    return Cloud(xyz, xyz.shape[1], scans.bounds(points, counts))  # type: ignore[arg-type]


@inline
def _scan_of(queries: Cloud, query: int, scan: int) -> int:
    """`scan` is that of an earlier query."""
    while queries.bounds[scan + 1] <= query:
        scan += 1
    return scan


@kernel
def _find_nearest(
    share: Share,
    cloud: Cloud,
    forest: Forest,
    queries: Cloud,
    stacked: int,
    k: int,
    squares: Buffer,
    indices: Buffer,
    stack: Buffer,
    gaps: Buffer,
    in_leaf: Buffer,
) -> None:
    scan = 0
    for query in range(share.start, share.stop):
        scan, point = _scan_of(queries, query, scan), point_at(queries, query)
        tree, best, found = tree_of(forest, scan), squares + query * k, indices + query * k
        for slot in range(k):
            best[slot], found[slot] = math.inf, -1
        stack[0], gaps[0], depth = 1, 0.0, 1 if tree.leaves > 0 and is_finite(point) else 0
        while depth:
            depth -= 1
            node, gap = stack[depth], gaps[depth]
            while node < tree.leaves and _precedes(gap, tree.lowest[node], best[k - 1], found[k - 1]):
                left, right = box_distance(tree, 2 * node, point), box_distance(tree, 2 * node + 1, point)
                node, gap = 2 * node + (right < left), min(left, right)
                stack[depth], gaps[depth] = node ^ 1, max(left, right)
                depth += 1
            if node >= tree.leaves and _precedes(gap, tree.lowest[node], best[k - 1], found[k - 1]):
                _offer_leaf(tree, node - tree.leaves, point, k, best, found, in_leaf)
        for slot in range(k if stacked else 0):
            found[slot] += cloud.bounds[scan] if found[slot] >= 0 else 0


@inline
def _precedes(square: float, index: int, other_square: float, other_index: int) -> bool:
    return (square < other_square) | (square == other_square) & (index < other_index)


@inline
def _offer_leaf(tree: Tree, leaf: int, point: Point, k: int, best: Buffer, found: Buffer, in_leaf: Buffer) -> None:
    """Inserts its nearer points into the sorted lists `best` and `found`."""
    hopeful = 0
    for slot in range(0, _LEAF_SIZE, lanes(best)):
        squares = leaf_distances(tree, leaf, slot, point)
        store(in_leaf, slot, squares)
        hopeful |= flag_bits(squares <= best[k - 1]) << slot
    while hopeful:
        slot, place = lowest_bit(hopeful), k - 1
        hopeful &= hopeful - 1
        square, index = in_leaf[slot], tree.indices[leaf * _LEAF_SIZE + slot]
        if _precedes(square, index, best[place], found[place]):
            while place and _precedes(square, index, best[place - 1], found[place - 1]):
                best[place], found[place] = best[place - 1], found[place - 1]
                place -= 1
            best[place], found[place] = square, index


@kernel
def _find_within(
    share: Share,
    cloud: Cloud,
    forest: Forest,
    queries: Cloud,
    stacked: int,
    shell: Shell,
    samples: int,
    output: Buffer,
    stack: Buffer,
    marks: Buffer,
    marked_words: Buffer,
    words: int,
) -> None:
    """The tree finds points out of order, so they are marked in a bitmap. `marked_words` is a bitmap of that."""
    clear(marks, words)
    clear(marked_words, (words + 63) // 64)
    scan = 0
    for query in range(share.start, share.stop):
        scan, point, found = _scan_of(queries, query, scan), point_at(queries, query), output + query * samples
        tree, first, size = tree_of(forest, scan), cloud.bounds[scan], cloud.bounds[scan + 1] - cloud.bounds[scan]
        count, is_complete = 0, not is_finite(point)
        if tree.leaves and not is_complete:
            is_complete = _mark(tree, point, shell, samples, size, stack, marks, marked_words)
            count = _read_marks(marks, marked_words, size, samples, found)
        if not is_complete:
            count = _read_in_order(cloud, first, size, point, shell, samples, found)
        for slot in range(count if stacked else 0):
            found[slot] += first
        for slot in range(count, samples):
            found[slot] = -1


@inline
def _hits(squares: Vector, shell: Shell) -> int:
    return flag_bits(squares < shell.high) & (
        flag_bits(squares >= shell.low) | flag_bits(squares == 0) * shell.with_centre
    )


@inline
def _mark(
    tree: Tree, point: Point, shell: Shell, samples: int, size: int, stack: Buffer, marks: Buffer, marked_words: Buffer
) -> bool:
    """Gives up among so many hits that reading the scan in order will soon have found enough."""
    most, low, high = int(math.sqrt(samples * size)), cast(tree.boxes, shell.low), cast(tree.boxes, shell.high)
    large_nodes = size // most  # Each node before this one has more than `most` points.
    stack[0], depth = 1, 1
    while depth and most > 0:
        depth -= 1
        node = stack[depth]
        if node < large_nodes or low > 0:
            near, far = box_distance(tree, node, point), corner_distance(tree, node, point)
            if far < low and (near > 0 or not shell.with_centre):
                continue
            if node < large_nodes and low <= near and far < high:
                return False
        if node < tree.leaves:
            for child in range(2 * node, 2 * node + 2):
                stack[depth] = child
                depth += box_distance(tree, child, point) < high
            continue
        leaf, hits = node - tree.leaves, 0
        for slot in range(0, _LEAF_SIZE, lanes(tree.slots)):
            hits |= _hits(leaf_distances(tree, leaf, slot, point), shell) << slot
        while hits:
            index = tree.indices[leaf * _LEAF_SIZE + lowest_bit(hits)]
            marks[index >> 6] |= 1 << (index & 63)
            marked_words[index >> 12] |= 1 << (index >> 6 & 63)
            hits, most = hits & hits - 1, most - 1
    return depth == 0


@inline
def _read_marks(marks: Buffer, marked_words: Buffer, size: int, samples: int, found: Buffer) -> int:
    """It leaves both bitmaps empty."""
    count = 0
    for block in range((size + 4095) >> 12):
        words, marked_words[block] = marked_words[block], 0
        while words:
            word = block << 6 | lowest_bit(words)
            bits, marks[word], words = marks[word], 0, words & words - 1
            while bits != 0 and count < samples:
                found[count] = word << 6 | lowest_bit(bits)
                bits, count = bits & bits - 1, count + 1
    return count


@inline
def _read_in_order(cloud: Cloud, first: int, size: int, point: Point, shell: Shell, samples: int, found: Buffer) -> int:
    xs, ys, zs = cloud.xyz + first, cloud.xyz + (cloud.total + first), cloud.xyz + (2 * cloud.total + first)
    count, i = 0, 0
    while i < size and count < samples:
        left = size - i
        hits = _hits(squared_distances(load(xs, i, left, math.nan), load(ys, i, left), load(zs, i, left), point), shell)
        while hits != 0 and count < samples:
            found[count] = i + lowest_bit(hits)
            hits, count = hits & hits - 1, count + 1
        i += lanes(xs)
    return count
