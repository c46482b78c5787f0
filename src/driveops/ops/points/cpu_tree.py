"""A k-d tree for each scan. It only ever rules points out, so no result depends on its shape.

A tree is complete and has 2ⁿ leaves. Node 1 is the root, and node i has the children 2i and 2i + 1. Each leaf has the
same number of slots, of which the unused ones hold NaN. Points that are not finite are left out.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import ceil_div
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, Vector, cast, load, truncate
from driveops.ops.points.plan import plan_scans

Point = tuple[float, float, float]
NO_POINT = 2**62

_PLACE_BITS = 40  # A sort key is a rough coordinate, and below that the point's index.
_STEPS = 2**22


class Cloud(NamedTuple):
    xyz: Buffer  # (3, total)
    total: int
    bounds: Buffer  # (B + 1,)


class Forest(NamedTuple):
    """Tensors here, buffers in a kernel. Scan b has the leaves from ``first_leaves[b]``, and twice as many nodes."""

    first_leaves: Buffer
    slots: Buffer  # (leaves, 3, leaf_size)
    indices: Buffer  # (leaves, leaf_size), within the scan.
    boxes: Buffer  # (nodes, 6): the lower corner, then the upper one.
    lowest: Buffer  # (nodes,): the lowest index below a node.
    leaf_size: int


class Tree(NamedTuple):
    slots: Buffer
    indices: Buffer
    boxes: Buffer
    lowest: Buffer
    leaf_size: int
    leaves: int


def plant(xyz: Tensor, bounds: Tensor, leaf_size: int, skipped: int = 0) -> tuple[Cloud, Forest]:
    """`leaf_size` is a multiple of 16. Scans of up to `skipped` points get no tree."""
    sizes = bounds.diff().tolist()
    leaves = [1 << (ceil_div(size, leaf_size) - 1).bit_length() if size > skipped else 0 for size in sizes]
    total, first_leaves = sum(leaves), torch.tensor([0, *itertools.accumulate(leaves)], device="cpu")
    slots, indices = memory.empty(3 * total * leaf_size, xyz.dtype), memory.empty(total * leaf_size, torch.int64)
    boxes, lowest = memory.empty(12 * total, xyz.dtype), memory.empty(2 * total, torch.int64)
    cloud = Cloud(xyz, xyz.shape[1], bounds)  # type: ignore[arg-type]
    forest = Forest(first_leaves, slots, indices, boxes, lowest, leaf_size)  # type: ignore[arg-type]
    plan = plan_scans(len(sizes), total * leaf_size, settings.current_platform())
    _build(plan, cloud, forest, Scratch(max(sizes, default=0), torch.int64))
    return cloud, forest


@inline
def tree_of(forest: Forest, scan: int) -> Tree:
    first, size = forest.first_leaves[scan], forest.leaf_size
    slots, indices = forest.slots + 3 * first * size, forest.indices + first * size
    leaves = forest.first_leaves[scan + 1] - first
    return Tree(slots, indices, forest.boxes + 12 * first, forest.lowest + 2 * first, size, leaves)


@inline
def point_at(cloud: Cloud, row: int) -> Point:
    return cloud.xyz[row], cloud.xyz[cloud.total + row], cloud.xyz[2 * cloud.total + row]


@inline
def squared_distances(x: Vector, y: Vector, z: Vector, point: Point) -> Vector:
    x, y, z = x - point[0], y - point[1], z - point[2]
    return x * x + y * y + z * z


@inline
def leaf_distances(tree: Tree, leaf: int, slot: int, point: Point) -> Vector:
    size = tree.leaf_size
    at = tree.slots + (3 * leaf * size + slot)
    return squared_distances(load(at, 0), load(at, size), load(at, 2 * size), point)


@inline
def box_distance(tree: Tree, node: int, point: Point) -> float:
    """Rounding keeps order, so this is never more than the squared distance that any point of the node is given."""
    box, zero = tree.boxes + 6 * node, cast(tree.boxes, 0)
    x = max(box[0] - point[0], point[0] - box[3], zero)
    y = max(box[1] - point[1], point[1] - box[4], zero)
    z = max(box[2] - point[2], point[2] - box[5], zero)
    return x * x + y * y + z * z


@inline
def corner_distance(tree: Tree, node: int, point: Point) -> float:
    """To the farthest corner: never less than the squared distance that any point of the node is given."""
    box = tree.boxes + 6 * node
    x = max(point[0] - box[0], box[3] - point[0])
    y = max(point[1] - box[1], box[4] - point[1])
    z = max(point[2] - box[2], box[5] - point[2])
    return x * x + y * y + z * z


@inline
def is_finite(point: Point) -> bool:
    return (abs(point[0]) < math.inf) & (abs(point[1]) < math.inf) & (abs(point[2]) < math.inf)


@kernel
def _build(share: Share, cloud: Cloud, forest: Forest, keys: Buffer) -> None:
    for scan in range(share.start, share.stop):
        tree, first, count = tree_of(forest, scan), cloud.bounds[scan], 0
        for index in range(cloud.bounds[scan + 1] - first if tree.leaves else 0):
            keys[count] = index
            count += is_finite(point_at(cloud, first + index))
        level = 1  # Its first node, which is also how many it has.
        while level <= tree.leaves:
            for node in range(level, 2 * level):
                start, stop = (node - level) * count // level, (node - level + 1) * count // level
                _enclose(cloud, first, keys + start, stop - start, tree, node)
                if level == tree.leaves:
                    _fill_leaf(cloud, first, keys + start, stop - start, tree, node - level)
                else:
                    middle = (2 * (node - level) + 1) * count // (2 * level)
                    _halve(cloud, first, keys + start, stop - start, middle - start, tree.boxes + 6 * node)
            level *= 2


@inline
def _index(key: int) -> int:
    return key & (1 << _PLACE_BITS) - 1


@helper
def _enclose(cloud: Cloud, first: int, keys: Buffer, count: int, tree: Tree, node: int) -> None:
    box, lowest = tree.boxes + 6 * node, NO_POINT
    low_x = low_y = low_z = cast(box, math.inf)
    high_x = high_y = high_z = cast(box, -math.inf)
    for i in range(count):
        x, y, z = point_at(cloud, first + _index(keys[i]))
        low_x, low_y, low_z = min(low_x, x), min(low_y, y), min(low_z, z)
        high_x, high_y, high_z = max(high_x, x), max(high_y, y), max(high_z, z)
        lowest = min(lowest, _index(keys[i]))
    box[0], box[1], box[2], box[3], box[4], box[5] = low_x, low_y, low_z, high_x, high_y, high_z
    tree.lowest[node] = lowest


@helper
def _fill_leaf(cloud: Cloud, first: int, keys: Buffer, count: int, tree: Tree, leaf: int) -> None:
    size = tree.leaf_size
    slots, indices = tree.slots + 3 * leaf * size, tree.indices + leaf * size
    fill_row(slots, math.nan, 3 * size)
    for i in range(count):
        indices[i] = _index(keys[i])
        slots[i], slots[size + i], slots[2 * size + i] = point_at(cloud, first + indices[i])


@helper
def _halve(cloud: Cloud, first: int, keys: Buffer, count: int, middle: int, box: Buffer) -> None:
    """Moves the `middle` points that are lowest along the box's longest side to the front."""
    axis = 0
    for other in range(1, 3):
        axis = other if box[3 + other] - box[other] > box[3 + axis] - box[axis] else axis
    along, low, scale = cloud.xyz + (axis * cloud.total + first), 0.5 * box[axis], 0.0
    if 0.5 * box[3 + axis] - low > 1e-290:  # In halves, since the extent itself may overflow.
        scale = _STEPS / (0.5 * box[3 + axis] - low)
    for i in range(count):
        index = _index(keys[i])
        keys[i] = truncate((0.5 * along[index] - low) * scale) << _PLACE_BITS | index
    _select(keys, count, middle)


@inline
def _select(keys: Buffer, count: int, middle: int) -> None:
    """Quickselect of distinct keys, with no branch in the partition."""
    start, stop, luck = 0, count, count
    while start < middle < stop:
        luck = luck * 0x5851F42D4C957F2D + 1
        chosen = start + (luck >> 24 & (1 << 39) - 1) % (stop - start)
        pivot, below = keys[chosen], start
        keys[chosen] = keys[stop - 1]
        for i in range(start, stop - 1):
            key = keys[i]
            keys[i], keys[below] = keys[below], key
            below += key < pivot
        keys[stop - 1], keys[below] = keys[below], pivot
        start, stop = (below + 1, stop) if below < middle else (start, below)
