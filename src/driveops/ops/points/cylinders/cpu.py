"""Reads the start of a scan in order, which is enough where hits are common, and otherwise walks its k-d tree.

Once the walk holds enough hits, it skips every node whose indices are all higher. From then on it takes turns with
reading in order, as in `cpu_ball_query`, until one of the two has finished.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, lanes, lowest_bit
from driveops.ops.points import plan as cpu_plan
from driveops.ops.points.cpu_index_set import (
    IndexSet,
    add_below,
    keep_lowest,
    make_empty,
    scratch_for_indices,
    take_lowest,
)
from driveops.ops.points.cpu_tree import (
    MOST_LEVELS,
    NO_POINT,
    Cloud,
    Forest,
    Tree,
    make_cloud,
    point_at,
    scan_of,
    scan_sizes,
    tree_of,
)
from driveops.ops.points.cpu_tree_building import build_forest
from driveops.ops.points.cylinders.cpu_geometry import (
    Cylinder,
    Limits,
    can_hold_points,
    hit_bits,
    is_ruled_out,
    make_cylinder,
)
from driveops.ops.points.cylinders.reference import limits

_LEAF_SIZE = 64
_SPARE_HITS = 16  # The walk drops its surplus hits when it holds so many more than twice the samples.
_TURN = 256  # So many points are read in about the time that the walk takes to reach a leaf.
_FEW_POINTS = 1024  # Reading so many in order costs less than a walk,
_FEW_QUERIES = 64  # and reading a scan so many times less than building its tree.


class Scan(NamedTuple):
    xs: Buffer
    pitch: int  # From its x to its y, and from that to its z.
    size: int


class Walk(NamedTuple):
    """One core's scratch."""

    nodes: Buffer  # A stack of those that are still to be visited.
    hits: IndexSet
    lowest_hits: Buffer


def cylinder_query(
    output: Tensor,
    points: Tensor,
    queries: Tensor,
    counts: Tensor | None,
    query_counts: Tensor | None,
    samples: int,
    rotations: Tensor,
    radius: float,
    span: Sequence[float],
) -> None:
    cloud = make_cloud(points, counts)
    query_cloud = make_cloud(queries, query_counts)
    longest = max(scan_sizes(cloud), default=0)
    are_few = max(scan_sizes(query_cloud), default=0) <= _FEW_QUERIES
    forest = build_forest(cloud, _LEAF_SIZE, no_tree_up_to=longest if are_few else _FEW_POINTS)
    walk = Walk(
        nodes=Scratch(MOST_LEVELS, torch.int64),  # type: ignore[arg-type]
        hits=scratch_for_indices(largest=longest),
        lowest_hits=Scratch(min(samples, longest), torch.int64),  # type: ignore[arg-type]
    )
    matrices = layout.dense(rotations, cloud.xyz.dtype)  # type: ignore[attr-defined]
    bounds = Limits(*limits(points, radius, span))
    plan = cpu_plan.ball_query(settings.current_platform(), points, queries, counts, query_counts, samples)
    _find_within(plan, cloud, forest, query_cloud, matrices, bounds, counts is not None, samples, output, walk)


@kernel
def _find_within(
    share: Share,
    cloud: Cloud,
    forest: Forest,
    queries: Cloud,
    rotations: Buffer,
    bounds: Limits,
    is_stacked: int,
    samples: int,
    output: Buffer,
    walk: Walk,
) -> None:
    """Fills rows of (queries, samples) `output`. `rotations` is (queries, 3, 3)."""
    make_empty(walk.hits)
    scan = -1
    for row in range(share.start, share.stop):
        scan = scan_of(queries, row, scan)
        first = cloud.bounds[scan]
        points = Scan(cloud.xyz + first, cloud.total, size=cloud.bounds[scan + 1] - first)
        cylinder = make_cylinder(point_at(queries, row), rotations + 9 * row, bounds)
        found = output + row * samples
        count = _search(points, tree_of(forest, scan), cylinder, samples, found, walk)
        if is_stacked:
            for slot in range(count):
                found[slot] += first
        for slot in range(count, samples):
            found[slot] = -1


@helper
def _search(points: Scan, tree: Tree, cylinder: Cylinder, samples: int, found: Buffer, walk: Walk) -> int:
    """Writes the first hits to `found`, and says how many they are."""
    if not can_hold_points(cylinder):
        return 0
    read = points.size if tree.leaves == 0 else 2 * samples + _LEAF_SIZE
    count = _read_in_order(points, 0, read, cylinder, samples, found, 0)
    if count == samples or read >= points.size:
        return count

    cutoff = NO_POINT  # The walk has found enough hits up to this index.
    held = 0  # How many `walk.hits` has.
    walk.nodes[0] = 1
    depth = 1
    while depth:
        depth -= 1
        node = walk.nodes[depth]
        if tree.lowest[node] >= cutoff or is_ruled_out(tree.boxes + 6 * node, cylinder):
            continue
        if node < tree.leaves:
            earlier = 2 * node + (tree.lowest[2 * node + 1] < tree.lowest[2 * node])
            walk.nodes[depth] = earlier ^ 1
            walk.nodes[depth + 1] = earlier
            depth += 2
            continue
        held += _add_hits(tree, node - tree.leaves, cylinder, cutoff, walk.hits)
        if held >= 2 * samples + _SPARE_HITS:
            cutoff = keep_lowest(walk.hits, samples, walk.lowest_hits)
            held = samples
        if cutoff != NO_POINT:
            count = _read_in_order(points, read, read + _TURN, cylinder, samples, found, count)
            read += _TURN
            if count == samples:
                take_lowest(walk.hits, 0, found)
                return count
    return take_lowest(walk.hits, samples, found)


@helper
def _read_in_order(
    points: Scan, start: int, stop: int, cylinder: Cylinder, samples: int, found: Buffer, count: int
) -> int:
    """Adds the hits among those indices to the `count` that are in `found`, until it is full. Gives the new count."""
    stop = min(stop, points.size)
    for first in range(start, stop, lanes(points.xs)):
        bits = hit_bits(points.xs + first, points.pitch, stop - first, cylinder)
        while bits:
            found[count] = first + lowest_bit(bits)
            bits = without_lowest_bit(bits)
            count += 1
            if count == samples:
                return count
    return count


@inline
def _add_hits(tree: Tree, leaf: int, cylinder: Cylinder, cutoff: int, hits: IndexSet) -> int:
    """Those below the cutoff. Says how many."""
    bits = 0
    for slot in range(0, _LEAF_SIZE, lanes(tree.slots)):
        bits |= hit_bits(tree.slots + (3 * leaf * _LEAF_SIZE + slot), _LEAF_SIZE, lanes(tree.slots), cylinder) << slot
    return add_below(hits, tree.indices + leaf * _LEAF_SIZE, bits, cutoff)
