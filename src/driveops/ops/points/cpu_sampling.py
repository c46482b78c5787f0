"""Furthest point sampling. Each leaf knows its furthest point, and a sample visits only the leaves near it."""

import math

from torch import Tensor

from driveops.core import settings
from driveops.core.plan import round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, Vector, flag_bits, lanes, load, lowest_bit, max_lanes, splat, store, where
from driveops.ops.points import scans
from driveops.ops.points.cpu_tree import NO_POINT, Cloud, Forest, Point, Tree, leaf_distances, plant, point_at, tree_of
from driveops.ops.points.plan import plan_scans


def furthest_point_sample(output: Tensor, points: Tensor, samples: int, counts: Tensor | None) -> None:
    if output.numel() == 0:
        return
    xyz, bounds = scans.coordinates(points), scans.bounds(points, counts)
    longest = max(1, int(bounds.diff().max()))
    leaf_size = max(16, 1 << longest.bit_length() // 2)  # About as many leaves as each has points.
    pitch = round_up(2 * longest // leaf_size + 1, 16)
    scratch = [Scratch(size, xyz.dtype) for size in (pitch * leaf_size, pitch, 6 * pitch)]
    plan = plan_scans(len(bounds) - 1, xyz.shape[1], settings.current_platform())
    _sample(plan, *plant(xyz, bounds, leaf_size), samples, counts is not None, output, pitch, *scratch)


def furthest_sample_by_distance(output: Tensor, distances: Tensor, samples: int) -> None:
    count, matrices = distances.shape[-1], distances.shape[:-2].numel()
    if count == 0:
        output.fill_(-1)
        return
    plan = plan_scans(matrices, matrices * count, settings.current_platform())
    nearest = Scratch(round_up(count, 16), compute_dtype(distances.dtype))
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
    samples: int,
    stacked: int,
    output: Buffer,
    pitch: int,
    nearest: Buffer,
    furthest: Buffer,
    sides: Buffer,
) -> None:
    """`nearest` is each slot's squared distance to the samples, and `furthest` each leaf's largest; −1 if unused.

    `sides` is the leaves' boxes as (6, pitch).
    """
    for scan in range(share.start, share.stop):
        tree, first, taken = tree_of(forest, scan), cloud.bounds[scan], output + scan * samples
        opening = tree.lowest[1] if tree.leaves else NO_POINT
        for step in range(samples):
            taken[step] = -1 if opening == NO_POINT else opening + first * stacked
        if opening == NO_POINT:
            continue
        _prepare(tree, pitch, nearest, furthest, sides)
        last = opening
        for step in range(1, samples):
            largest = _approach(tree, point_at(cloud, first + last), pitch, nearest, furthest, sides)
            if largest == 0:
                break
            last = _first_at(tree, largest, nearest, furthest)
            taken[step] = last + first * stacked


@inline
def _prepare(tree: Tree, pitch: int, nearest: Buffer, furthest: Buffer, sides: Buffer) -> None:
    fill_row(furthest, -1.0, pitch)
    fill_row(sides, 0.0, 6 * pitch)
    for leaf in range(tree.leaves):
        furthest[leaf] = math.inf if tree.lowest[tree.leaves + leaf] != NO_POINT else -1.0
        for side in range(6):
            sides[side * pitch + leaf] = tree.boxes[6 * (tree.leaves + leaf) + side]
        for slot in range(0, tree.leaf_size, lanes(nearest)):
            x = load(tree.slots, 3 * leaf * tree.leaf_size + slot)
            store(nearest, leaf * tree.leaf_size + slot, where(x == x, splat(nearest, math.inf), -1.0))


@inline
def _gap(sides: Buffer, pitch: int, axis: int, first: int, point: Point) -> Vector:
    at = splat(sides, point[axis])
    gap = _greater(load(sides, axis * pitch + first) - at, at - load(sides, (3 + axis) * pitch + first))
    return _greater(gap, splat(sides, 0.0))


@inline
def _approach(tree: Tree, point: Point, pitch: int, nearest: Buffer, furthest: Buffer, sides: Buffer) -> float:
    """Takes in a new sample, and gives the largest distance that remains."""
    for first in range(0, tree.leaves, lanes(furthest)):
        x = _gap(sides, pitch, 0, first, point)
        y = _gap(sides, pitch, 1, first, point)
        z = _gap(sides, pitch, 2, first, point)
        near = flag_bits(x * x + y * y + z * z < load(furthest, first))
        while near:
            leaf, largest = first + lowest_bit(near), splat(nearest, -1.0)
            near &= near - 1
            for slot in range(0, tree.leaf_size, lanes(nearest)):
                known = _lower(nearest, leaf * tree.leaf_size + slot, leaf_distances(tree, leaf, slot, point))
                largest = _greater(known, largest)
            furthest[leaf] = max_lanes(largest)
    largest = splat(nearest, -1.0)
    for first in range(0, tree.leaves, lanes(furthest)):
        largest = _greater(load(furthest, first), largest)
    return max_lanes(largest)


@inline
def _first_at(tree: Tree, distance: float, nearest: Buffer, furthest: Buffer) -> int:
    """The lowest index among the points at that distance."""
    index = NO_POINT
    for first in range(0, tree.leaves, lanes(furthest)):
        leaves = flag_bits(load(furthest, first) == distance)
        while leaves:
            leaf = first + lowest_bit(leaves)
            leaves &= leaves - 1
            if tree.lowest[tree.leaves + leaf] < index:
                for slot in range(leaf * tree.leaf_size, (leaf + 1) * tree.leaf_size, lanes(nearest)):
                    equal = flag_bits(load(nearest, slot) == distance)
                    while equal:
                        index = min(index, tree.indices[slot + lowest_bit(equal)])
                        equal &= equal - 1
    return index


@kernel
def _sample_rows(share: Share, distances: Buffer, count: int, samples: int, output: Buffer, nearest: Buffer) -> None:
    """`nearest` has room for whole vectors."""
    step = lanes(nearest)
    for scan in range(share.start, share.stop):
        fill_row(nearest, math.inf, (count + step - 1) // step * step)
        last = 0
        for sample in range(samples):
            output[scan * samples + sample] = last
            row, largest = distances + (scan * count + last) * count, splat(nearest, -math.inf)
            for i in range(0, count, step):
                largest = _greater(_lower(nearest, i, load(row, i, count - i, -math.inf)), largest)
            distance, last = max_lanes(largest), 0
            while not flag_bits(load(nearest, last) == distance):
                last += step
            last += lowest_bit(flag_bits(load(nearest, last) == distance))
