"""Furthest point sampling. Each node of the tree knows its furthest point, and a sample visits only the nodes near it.

The walk takes four levels at a step. The 16 nodes that lie four levels below node i are 16i to 16i + 15, side by side,
so they are tested as vectors. Here these are called its children, and the levels between are not used.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.constants import Constants
from driveops.core.plan import MOST_LANES, ceil_div, round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import fill_row, without_lowest_bit
from driveops.cpu.vector import Buffer, Vector, flag_bits, lanes, load, lowest_bit, max_lanes, splat, store, where
from driveops.ops._shared.scans import plan_scans
from driveops.ops.points.cpu_tree import (
    NO_POINT,
    Cloud,
    Forest,
    Point,
    Tree,
    count_leaves,
    leaf_distances,
    make_cloud,
    point_at,
    scan_sizes,
    tree_of,
)
from driveops.ops.points.cpu_tree_building import build_forest

_LARGEST_LEAF = 128
_CHILDREN = 16
_UNUSED = -1.0  # In place of a squared distance, for an empty slot or node.


class Distances(NamedTuple):
    """One core's scratch: how far the points of one scan are from the samples so far, squared."""

    nearest: Buffer  # (slots,): to the nearest sample.
    furthest: Buffer  # (nodes,): the largest of those below a node,
    winners: Buffer  # (nodes,): and the lowest index that has it.
    sides: Buffer  # (6, nodes): the tree's boxes, transposed.
    nodes: int


def furthest_point_sample(output: Tensor, points: Tensor, samples: int, counts: Tensor | None) -> None:
    if output.numel() == 0:
        return
    sample_bounds = Constants("q", range(0, output.numel() + 1, samples))
    sample_cloud(make_cloud(points, counts), sample_bounds, output, is_stacked=counts is not None, for_none=-1)


def sample_cloud(cloud: Cloud, sample_bounds: Constants, output: Tensor, is_stacked: bool, for_none: int) -> None:
    """Each scan fills its run of the flat int64 `output`, which (B + 1,) `sample_bounds` give.

    Args:
        is_stacked: Whether indices count through all scans.
        for_none: What a scan without a finite point gives: −1, or 0 for its first point.
    """
    sizes = scan_sizes(cloud)
    longest = max(1, *sizes)
    leaves = count_leaves(longest, _LARGEST_LEAF)
    leaf_size = round_up(ceil_div(longest, leaves), MOST_LANES)  # The smallest that needs no more leaves.
    nodes = 2 * leaves + _CHILDREN  # With room for whole vectors.
    dtype = cloud.xyz.dtype  # type: ignore[attr-defined]
    distances = Distances(
        nearest=Scratch(leaves * leaf_size, dtype),  # type: ignore[arg-type]
        furthest=Scratch(nodes, dtype),  # type: ignore[arg-type]
        winners=Scratch(nodes, torch.int64),  # type: ignore[arg-type]
        sides=Scratch(6 * nodes, dtype),  # type: ignore[arg-type]
        nodes=nodes,
    )
    queue = Scratch(nodes, torch.int64)
    plan = plan_scans(len(sizes), cloud.total, settings.current_platform())
    _sample(plan, cloud, build_forest(cloud, leaf_size), sample_bounds, is_stacked, for_none, output, distances, queue)


def furthest_sample_by_distance(output: Tensor, distances: Tensor, samples: int) -> None:
    count, matrices = distances.shape[-1], distances.shape[:-2].numel()
    if count == 0:
        output.fill_(-1)
        return
    plan = plan_scans(matrices, matrices * count, settings.current_platform())
    nearest = Scratch(round_up(count, MOST_LANES), compute_dtype(distances.dtype))
    _sample_rows(plan, distances.contiguous(), count, samples, output, nearest)


@inline
def _greater(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@inline
def _lower(nearest: Buffer, at: int, distances: Vector) -> Vector:
    """NaN lowers nothing."""
    known = load(nearest, at)
    known = where(distances < known, distances, known)
    store(nearest, at, known)
    return known


@kernel
def _sample(
    share: Share,
    cloud: Cloud,
    forest: Forest,
    sample_bounds: Buffer,
    is_stacked: int,
    for_none: int,
    output: Buffer,
    distances: Distances,
    queue: Buffer,
) -> None:
    for scan in range(share.start, share.stop):
        tree = tree_of(forest, scan)
        first = cloud.bounds[scan]
        offset = first if is_stacked else 0
        taken = output + sample_bounds[scan]
        samples = sample_bounds[scan + 1] - sample_bounds[scan]
        last = tree.lowest[1] if tree.leaves else NO_POINT
        repeated = for_none if last == NO_POINT else last
        for step in range(samples):
            taken[step] = -1 if repeated < 0 else repeated + offset
        if last == NO_POINT:
            continue
        top = _top_level(tree)
        _prepare(tree, distances)
        for step in range(1, samples):
            _take_in(tree, top, point_at(cloud, first + last), distances, queue)
            largest, last = _furthest_of(distances.furthest + top, distances.winners + top, top)
            if largest == 0:
                break
            taken[step] = last + offset


@inline
def _top_level(tree: Tree) -> int:
    """The first node of the level at which a walk starts, which is also how many that has: at most 32."""
    level = tree.leaves
    while level > 2 * _CHILDREN:
        level //= _CHILDREN
    return level


@inline
def _prepare(tree: Tree, distances: Distances) -> None:
    for node in range(1, 2 * tree.leaves):
        distances.furthest[node] = _UNUSED if tree.lowest[node] == NO_POINT else math.inf
        distances.winners[node] = tree.lowest[node]
        for side in range(6):
            distances.sides[side * distances.nodes + node] = tree.boxes[6 * node + side]
    nearest = distances.nearest
    for leaf in range(tree.leaves):
        for slot in range(0, tree.leaf_size, lanes(nearest)):
            x = load(tree.slots, 3 * leaf * tree.leaf_size + slot)
            store(nearest, leaf * tree.leaf_size + slot, where(x == x, splat(nearest, math.inf), _UNUSED))


@inline
def _take_in(tree: Tree, top: int, sample: Point, distances: Distances, queue: Buffer) -> None:
    """Lowers the distances that a new sample lowers. It lists the nodes breadth first, and updates them in reverse."""
    length = _enqueue_near(distances, top, top, sample, queue, 0)
    place = 0
    while place < length and queue[place] < tree.leaves:
        length = _enqueue_near(distances, _CHILDREN * queue[place], _CHILDREN, sample, queue, length)
        place += 1
    for place in range(length - 1, -1, -1):
        node = queue[place]
        if node >= tree.leaves:
            _lower_leaf(tree, node - tree.leaves, sample, distances)
            continue
        child = _CHILDREN * node
        largest, winner = _furthest_of(distances.furthest + child, distances.winners + child, _CHILDREN)
        distances.furthest[node] = largest
        distances.winners[node] = winner


@inline
def _enqueue_near(distances: Distances, first: int, count: int, sample: Point, queue: Buffer, length: int) -> int:
    """Those of `count` nodes in which the sample may lower a distance. Gives the new length of the queue."""
    for node in range(first, first + count, lanes(distances.furthest)):
        x = _gaps(distances, 0, node, sample)
        y = _gaps(distances, 1, node, sample)
        z = _gaps(distances, 2, node, sample)
        near = flag_bits(x * x + y * y + z * z < load(distances.furthest, node, first + count - node, _UNUSED))
        while near:
            queue[length] = node + lowest_bit(near)
            near = without_lowest_bit(near)
            length += 1
    return length


@inline
def _gaps(distances: Distances, axis: int, first: int, sample: Point) -> Vector:
    """Along one axis, from the sample to the boxes of a vector of nodes."""
    sides = distances.sides
    at = splat(sides, sample[axis])
    low = load(sides, axis * distances.nodes + first)
    high = load(sides, (3 + axis) * distances.nodes + first)
    return _greater(_greater(low - at, at - high), splat(sides, 0.0))


@inline
def _lower_leaf(tree: Tree, leaf: int, sample: Point, distances: Distances) -> None:
    nearest = distances.nearest + leaf * tree.leaf_size
    greatest = splat(nearest, _UNUSED)
    for slot in range(0, tree.leaf_size, lanes(nearest)):
        greatest = _greater(_lower(nearest, slot, leaf_distances(tree, leaf, slot, sample)), greatest)
    largest = max_lanes(greatest)
    node = tree.leaves + leaf
    distances.furthest[node] = largest
    distances.winners[node] = tree.indices[leaf * tree.leaf_size + first_at(largest, nearest)]


@inline
def first_at(square: float, squares: Buffer) -> int:
    """The first place that holds the value; there is one."""
    place = 0
    while not flag_bits(load(squares, place) == square):
        place += lanes(squares)
    return place + lowest_bit(flag_bits(load(squares, place) == square))


@inline
def _furthest_of(squares: Buffer, indices: Buffer, count: int) -> tuple[float, int]:
    """The largest of up to 64 squared distances, and the lowest of the indices that go with it."""
    greatest = splat(squares, _UNUSED)
    for i in range(0, count, lanes(squares)):
        greatest = _greater(load(squares, i, count - i, _UNUSED), greatest)
    largest = max_lanes(greatest)
    equal = 0
    for i in range(0, count, lanes(squares)):
        equal |= flag_bits(load(squares, i, count - i, math.nan) == largest) << i
    index = NO_POINT
    while equal:
        index = min(index, indices[lowest_bit(equal)])
        equal = without_lowest_bit(equal)
    return largest, index


@kernel
def _sample_rows(share: Share, distances: Buffer, count: int, samples: int, output: Buffer, nearest: Buffer) -> None:
    """`nearest` has room for whole vectors."""
    for scan in range(share.start, share.stop):
        forget_samples(nearest, count)
        last = 0
        for sample in range(samples):
            output[scan * samples + sample] = last
            largest = lower_by_row(nearest, distances + (scan * count + last) * count, count)
            last = first_at(largest, nearest)


@inline
def forget_samples(nearest: Buffer, count: int) -> None:
    step = lanes(nearest)
    fill_row(nearest, math.inf, (count + step - 1) // step * step)


@inline
def lower_by_row(nearest: Buffer, row: Buffer, count: int) -> float:
    """Takes in a sample's `count` distances, and gives the largest that then remains."""
    largest = splat(nearest, -math.inf)
    for i in range(0, count, lanes(nearest)):
        largest = _greater(_lower(nearest, i, load(row, i, count - i, -math.inf)), largest)
    return max_lanes(largest)
