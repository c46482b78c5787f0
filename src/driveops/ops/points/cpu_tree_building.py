"""Builds the trees of `cpu_tree`, a level at a time. Each node is halved at the median of its box's longest side."""

import itertools
import math
from typing import Any, NamedTuple

import torch

from driveops.core import memory, settings
from driveops.core.constants import Constants
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.vector import Buffer, clear, lanes, load, max_lanes, splat, store, truncate, where
from driveops.ops._shared.scans import plan_scans
from driveops.ops.points.cpu_tree import (
    NO_POINT,
    Cloud,
    Forest,
    Tree,
    count_leaves,
    is_finite,
    point_at,
    scan_sizes,
    tree_of,
)

_STEP_BITS = 22  # A sort key is a coordinate, rounded to so many bits,
_PLACE_BITS = 40  # and below that the point's place in its node.
_MOST_HISTOGRAM_BITS = 10


class PointList(NamedTuple):
    """A scan's points, node after node of one level, and within a node in the order of their indices."""

    xyz: Buffer  # (3, pitch)
    indices: Buffer
    pitch: int


class Sorting(NamedTuple):
    """Scratch for finding one node's median."""

    keys: Buffer
    candidates: Buffer
    histogram: Buffer


def build_forest(cloud: Cloud, leaf_size: int, no_tree_up_to: int = 0) -> Forest:
    """`leaf_size` is a multiple of 16. Scans of up to `no_tree_up_to` points get no leaves."""
    sizes = scan_sizes(cloud)
    leaves = [count_leaves(size, leaf_size) if size > no_tree_up_to else 0 for size in sizes]
    total = sum(leaves)
    dtype = cloud.xyz.dtype  # type: ignore[attr-defined]
    tensors: dict[str, Any] = {
        "first_leaves": Constants("q", itertools.accumulate(leaves, initial=0)),
        "slots": memory.empty(3 * total * leaf_size, dtype),
        "indices": memory.empty(total * leaf_size, torch.int64),
        "boxes": memory.empty(12 * total, dtype),
        "lowest": memory.empty(2 * total, torch.int64),
    }
    forest = Forest(**tensors, leaf_size=leaf_size)
    if total == 0:
        return forest
    plan = plan_scans(len(sizes), total * leaf_size, settings.current_platform())
    pitch = max(sizes, default=0) + 80  # Rows that are a power of two apart would contend for the cache.
    integers = Scratch(pitch, torch.int64)
    points = PointList(xyz=Scratch(3 * pitch, dtype), indices=integers, pitch=pitch)  # type: ignore[arg-type]
    histogram = Scratch(2**_MOST_HISTOGRAM_BITS, torch.int64)
    sorting = Sorting(keys=integers, candidates=integers, histogram=histogram)  # type: ignore[arg-type]
    _build(plan, cloud, forest, points, points, sorting)  # Each mention of a scratch is a buffer of its own.
    return forest


@kernel
def _build(share: Share, cloud: Cloud, forest: Forest, points: PointList, halves: PointList, sorting: Sorting) -> None:
    for scan in range(share.start, share.stop):
        tree = tree_of(forest, scan)
        if tree.leaves == 0:
            continue
        total = _list_finite_points(cloud, scan, points)
        level = 1  # Its first node, which is also how many it has.
        while level <= tree.leaves:
            for place in range(level):
                start = place * total // level
                count = (place + 1) * total // level - start
                own = _from(points, start)
                box = tree.boxes + 6 * (level + place)
                enclose(own.xyz, own.pitch, count, box)
                tree.lowest[level + place] = own.indices[0] if count else NO_POINT
                if level == tree.leaves:
                    _fill_leaf(own, count, tree, place)
                elif count:
                    middle = (2 * place + 1) * total // (2 * level) - start
                    _halve(own, count, middle, box, sorting, _from(halves, start))
            points, halves = halves, points
            level *= 2


@inline
def _from(points: PointList, start: int) -> PointList:
    return PointList(points.xyz + start, points.indices + start, points.pitch)


@inline
def _list_finite_points(cloud: Cloud, scan: int, into: PointList) -> int:
    first = cloud.bounds[scan]
    count = 0
    for index in range(cloud.bounds[scan + 1] - first):
        point = point_at(cloud, first + index)
        for axis in range(3):
            into.xyz[axis * into.pitch + count] = point[axis]
        into.indices[count] = index
        count += is_finite(point)
    return count


@helper
def enclose(xyz: Buffer, pitch: int, count: int, box: Buffer) -> None:
    """Writes the box round the first `count` points of (3, pitch) coordinates, of which it ignores NaN."""
    for axis in range(3):
        low = splat(xyz, math.inf)
        high = splat(xyz, -math.inf)
        for i in range(0, count, lanes(xyz)):
            values = load(xyz, axis * pitch + i, count - i, math.nan)
            low = where(values < low, values, low)
            high = where(values > high, values, high)
        box[axis] = -max_lanes(low * -1)
        box[3 + axis] = max_lanes(high)


@inline
def _fill_leaf(points: PointList, count: int, tree: Tree, leaf: int) -> None:
    size = tree.leaf_size
    for axis in range(3):
        for slot in range(0, size, lanes(tree.slots)):
            values = load(points.xyz, axis * points.pitch + slot, count - slot, math.nan)
            store(tree.slots, (3 * leaf + axis) * size + slot, values)
    for slot in range(count):
        tree.indices[leaf * size + slot] = points.indices[slot]


@helper
def _halve(points: PointList, count: int, middle: int, box: Buffer, sorting: Sorting, into: PointList) -> None:
    """Copies the `middle` points that are lowest along the box's longest side, and after them the others."""
    longest = 0
    for axis in range(1, 3):
        if box[3 + axis] - box[axis] > box[3 + longest] - box[longest]:
            longest = axis
    along = points.xyz + longest * points.pitch
    half_low = 0.5 * box[longest]  # In halves, since the side itself may overflow.
    half_side = 0.5 * box[3 + longest] - half_low
    scale = (2**_STEP_BITS - 1) / half_side if half_side > 1e-290 else 0.0
    for place in range(count):
        step = truncate((0.5 * along[place] - half_low) * scale)
        sorting.keys[place] = (step << _PLACE_BITS) | place
    median = _key_of_rank(sorting, count, middle)
    lower = 0  # How many of the lower half have been copied.
    for place in range(count):
        is_lower = sorting.keys[place] < median
        target = lower if is_lower else middle + place - lower
        lower += is_lower
        for axis in range(3):
            into.xyz[axis * into.pitch + target] = points.xyz[axis * points.pitch + place]
        into.indices[target] = points.indices[place]


@inline
def _key_of_rank(sorting: Sorting, count: int, rank: int) -> int:
    """A histogram of the keys' leading bits leaves only a few candidates to select among."""
    bits = 4
    while bits < _MOST_HISTOGRAM_BITS and 4 << bits < count:
        bits += 1
    shift = _PLACE_BITS + _STEP_BITS - bits
    clear(sorting.histogram, 1 << bits)
    for place in range(count):
        sorting.histogram[sorting.keys[place] >> shift] += 1
    bucket = 0
    while rank >= sorting.histogram[bucket]:
        rank -= sorting.histogram[bucket]
        bucket += 1
    candidates = 0
    for place in range(count):
        key = sorting.keys[place]
        sorting.candidates[candidates] = key
        candidates += key >> shift == bucket
    return _select(sorting.candidates, candidates, rank)


@inline
def _select(keys: Buffer, count: int, rank: int) -> int:
    """The one of distinct keys that has `rank` others below it. Quickselect, with no branch in the partition."""
    start = 0
    stop = count
    seed = count
    while stop - start > 1:
        seed = _next_seed(seed)
        chosen = _random_index(seed, start, stop)
        pivot = keys[chosen]
        keys[chosen] = keys[stop - 1]
        below = start
        for i in range(start, stop - 1):
            key = keys[i]
            keys[i] = keys[below]
            keys[below] = key
            below += key < pivot
        if below == rank:
            return pivot
        keys[stop - 1] = keys[below]
        if below < rank:
            start = below + 1
        else:
            stop = below
    return keys[start]


@inline
def _next_seed(seed: int) -> int:
    """A linear congruential generator."""
    return seed * 0x5851F42D4C957F2D + 1


@inline
def _random_index(seed: int, start: int, stop: int) -> int:
    high_bits = (seed >> 24) & ((1 << 39) - 1)  # The low ones soon repeat.
    return start + high_bits % (stop - start)
