"""The first points, by index, within a shell round each query. A hit is any point in that shell.

There are two ways to find them. Reading the scan in order is quick where hits are common and early. Walking the tree
is quick where they are few, or lie together as in a sorted or padded scan: once it holds enough of them, it skips
every node whose indices are all higher. A query with many hits does both in turn, until one of them has finished.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, cast, lanes
from driveops.ops.points import plan as cpu_plan
from driveops.ops.points.cpu_fitted_bounds import Fits, fitted_bounds, forget_fits, scratch_for_fits
from driveops.ops.points.cpu_in_order import (
    RUN,
    Query,
    Runs,
    Shell,
    build_run_boxes,
    hit_bits,
    is_in_hollow,
    next_run,
    read_in_order,
    runs_of,
)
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
from driveops.ops.points.reference import squared

_LEAF_SIZE = 64
_SPARE_HITS = 16  # The walk drops its surplus hits when it holds so many more than twice the samples.
_USUAL_VISITS = 64  # Of nodes. After so many in a row without a hit, the walk asks for fitted bounds.


class Walk(NamedTuple):
    """One core's scratch."""

    nodes: Buffer  # A stack of those that are still to be visited.
    hits: IndexSet
    lowest_hits: Buffer
    fits: Fits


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
    through_all_scans: bool = False,
) -> None:
    """With `through_all_scans`, the indices of a batch count as those of stacked scans do."""
    cloud = make_cloud(points, counts)
    # Reading a small scan in order costs less than the walk.
    forest = build_forest(cloud, _LEAF_SIZE, no_tree_up_to=RUN + 4 * samples)
    longest = max(scan_sizes(cloud), default=0)
    walk = Walk(
        nodes=Scratch(MOST_LEVELS, torch.int64),  # type: ignore[arg-type]
        hits=scratch_for_indices(largest=longest),
        lowest_hits=Scratch(min(samples, longest), torch.int64),  # type: ignore[arg-type]
        fits=scratch_for_fits(count_leaves(longest, _LEAF_SIZE)),
    )
    low, high = squared(points, min_radius, radius)
    shell = Shell(low, high, with_centre)
    is_stacked = through_all_scans or counts is not None
    plan = cpu_plan.ball_query(settings.current_platform(), points, queries, counts, query_counts, samples)
    run_boxes = build_run_boxes(cloud, forest)
    query_cloud = make_cloud(queries, query_counts)
    _find_within(plan, cloud, forest, run_boxes, query_cloud, is_stacked, shell, samples, output, walk)


@kernel
def _find_within(
    share: Share,
    cloud: Cloud,
    forest: Forest,
    run_boxes: Buffer,
    queries: Cloud,
    is_stacked: int,
    shell: Shell,
    samples: int,
    output: Buffer,
    walk: Walk,
) -> None:
    make_empty(walk.hits)
    scan = -1
    last_hard = -1  # The scan's last query that took unusually long. Padding repeats one query many times.
    for row in range(share.start, share.stop):
        if row >= queries.bounds[scan + 1]:
            scan = scan_of(queries, row, scan)
            forget_fits(walk.fits, tree_of(forest, scan))
            last_hard = -1
        first = cloud.bounds[scan]
        query = Query(point_at(queries, row), shell, samples, first, size=cloud.bounds[scan + 1] - first)
        found = output + row * samples
        if last_hard >= 0 and is_same(query.point, point_at(queries, last_hard)):
            for slot in range(samples):
                found[slot] = output[last_hard * samples + slot]
            continue
        count, was_hard = _search(cloud, tree_of(forest, scan), runs_of(forest, run_boxes, scan), query, found, walk)
        if was_hard:
            last_hard = row
        if is_stacked:
            for slot in range(count):
                found[slot] += first
        for slot in range(count, samples):
            found[slot] = -1


@inline
def _search(cloud: Cloud, tree: Tree, runs: Runs, query: Query, found: Buffer, walk: Walk) -> tuple[int, bool]:
    """Writes the first hits to `found`. Says how many they are, and whether that took unusually long."""
    if not is_finite(query.point):
        return 0, False
    samples = query.samples
    # A ball that holds most of the scan needs no walk.
    first_few = query.size if tree.leaves == 0 else (2 * samples // _LEAF_SIZE + 1) * _LEAF_SIZE
    count = read_in_order(cloud, query, 0, first_few, found, 0)
    if count == samples or first_few >= query.size:
        return count, False

    run = first_few // RUN
    cutoff = NO_POINT  # The walk has found enough hits below this index.
    held = 0  # How many `walk.hits` has.
    visits = 0
    fruitless = 0  # The visits since the last hit, or since the cutoff last ruled a node out.
    use_fits = False
    walk.nodes[0] = 1
    depth = 1
    while depth:
        depth -= 1
        node = walk.nodes[depth]
        if tree.lowest[node] >= cutoff:
            fruitless = 0
            continue
        if is_in_hollow(tree.boxes, node, query):
            continue
        visits += 1
        fruitless += 1
        use_fits |= fruitless > _USUAL_VISITS
        if use_fits and _is_ruled_out_by_fit(walk.fits, tree, node, query):
            continue
        if node < tree.leaves:
            depth = _push_children(tree, node, query, walk.nodes, depth)
            continue
        added = _add_hits(tree, node - tree.leaves, query, cutoff, walk.hits)
        if added:
            held += added
            fruitless = 0
        if held >= 2 * samples + _SPARE_HITS:
            cutoff = keep_lowest(walk.hits, samples, walk.lowest_hits)
            held = samples
        if cutoff != NO_POINT:
            run = next_run(runs, run, query)
            count = read_in_order(cloud, query, max(run * RUN, first_few), (run + 1) * RUN, found, count)
            run += 1
            if count == samples or run >= runs.total:
                take_lowest(walk.hits, 0, found)
                return count, visits > _USUAL_VISITS
    return take_lowest(walk.hits, samples, found), visits > _USUAL_VISITS


@inline
def _is_ruled_out_by_fit(fits: Fits, tree: Tree, node: int, query: Query) -> bool:
    shell = query.shell
    near, far = fitted_bounds(fits, tree, node, query.point)
    return near >= shell.high or (far < shell.low and (near > 0 or not shell.with_centre))


@inline
def _push_children(tree: Tree, node: int, query: Query, stack: Buffer, depth: int) -> int:
    """Those that the ball reaches, with the one that has the lowest index on top. Gives the stack's new depth."""
    high = cast(tree.boxes, query.shell.high)
    earlier = 2 * node + (tree.lowest[2 * node + 1] < tree.lowest[2 * node])
    for child in (earlier ^ 1, earlier):
        stack[depth] = child
        depth += box_distance(tree.boxes, child, query.point) < high
    return depth


@inline
def _add_hits(tree: Tree, leaf: int, query: Query, cutoff: int, hits: IndexSet) -> int:
    """Those below the cutoff. Says how many."""
    bits = 0
    for slot in range(0, _LEAF_SIZE, lanes(tree.slots)):
        bits |= hit_bits(leaf_distances(tree, leaf, slot, query.point), query.shell) << slot
    return add_below(hits, tree.indices + leaf * _LEAF_SIZE, bits, cutoff)
