"""Reading a scan in order for a ball query's hits, a run of consecutive points at a time.

A second tree lets the reader skip runs. It is numbered as those of `cpu_tree`, but its leaves are the runs in their
order, and it holds only boxes. In a shuffled scan they rule out nothing; in a sorted or padded one, nearly everything.
"""

import math
from typing import NamedTuple

from torch import Tensor

from driveops.core import memory, settings
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import Buffer, Vector, count_bits, flag_bits, lanes, load, lowest_bit
from driveops.ops._shared.scans import plan_scans
from driveops.ops.points.cpu_tree import (
    Cloud,
    Forest,
    Point,
    box_distance,
    corner_distance,
    scan_sizes,
    squared_distances,
)
from driveops.ops.points.cpu_tree_building import enclose

RUN = 512  # So many points are read in about the time that a walk of the k-d tree takes to reach a leaf.


class Shell(NamedTuple):
    low: float  # Squared, and so is the next.
    high: float
    with_centre: int


class Query(NamedTuple):
    point: Point
    shell: Shell
    samples: int
    first: int  # The row at which its scan starts,
    size: int  # and how many points that has.


class Runs(NamedTuple):
    """One scan's second tree."""

    boxes: Buffer  # (2 · total, 6)
    total: int  # Of runs: a power of two. Those beyond the scan's end are empty.


def build_run_boxes(cloud: Cloud, forest: Forest) -> Tensor:
    """For each scan that has a k-d tree, which is longer than a run. They are laid out as the forest's boxes."""
    boxes = memory.empty(forest.boxes.numel(), forest.boxes.dtype)  # type: ignore[attr-defined]
    if boxes.numel():
        plan = plan_scans(len(scan_sizes(cloud)), boxes.numel() // RUN, settings.current_platform())
        _enclose_runs(plan, cloud, forest, boxes)
    return boxes


@inline
def runs_of(forest: Forest, run_boxes: Buffer, scan: int) -> Runs:
    first = forest.first_leaves[scan]
    slots = (forest.first_leaves[scan + 1] - first) * forest.leaf_size
    return Runs(run_boxes + 12 * first, slots // RUN)


@kernel
def _enclose_runs(share: Share, cloud: Cloud, forest: Forest, run_boxes: Buffer) -> None:
    for scan in range(share.start, share.stop):
        runs = runs_of(forest, run_boxes, scan)
        for run in range(runs.total):
            start = cloud.bounds[scan] + run * RUN
            count = min(RUN, cloud.bounds[scan + 1] - start)
            enclose(cloud.xyz + start, cloud.total, count, runs.boxes + 6 * (runs.total + run))
        for node in range(runs.total - 1, 0, -1):
            box = runs.boxes + 6 * node
            left = runs.boxes + 12 * node
            right = left + 6
            for axis in range(3):
                box[axis] = min(left[axis], right[axis])
                box[3 + axis] = max(left[3 + axis], right[3 + axis])


@inline
def next_run(runs: Runs, run: int, query: Query) -> int:
    """The first from `run` on that may hold a hit, or else ``runs.total``."""
    if run >= runs.total:
        return runs.total
    node = runs.total + run
    while True:
        is_reached = box_distance(runs.boxes, node, query.point) < query.shell.high
        if is_reached and not is_in_hollow(runs.boxes, node, query):
            if node >= runs.total:
                return node - runs.total
            node *= 2
        else:
            node += 1
            node >>= lowest_bit(node)  # The largest node that starts where this one ends.
            if node == 1:
                return runs.total


@inline
def is_in_hollow(boxes: Buffer, node: int, query: Query) -> bool:
    shell = query.shell
    if shell.low == 0 or corner_distance(boxes, node, query.point) >= shell.low:
        return False
    return not shell.with_centre or box_distance(boxes, node, query.point) > 0


@inline
def hit_bits(squares: Vector, shell: Shell) -> int:
    beyond_hollow = flag_bits(squares >= shell.low) | flag_bits(squares == 0) * shell.with_centre
    return flag_bits(squares < shell.high) & beyond_hollow


@inline
def read_in_order(cloud: Cloud, query: Query, start: int, stop: int, found: Buffer, count: int) -> int:
    """Adds the hits among those indices to the `count` that are in `found`, until it is full. Gives the new count."""
    xs = cloud.xyz + query.first
    ys = xs + cloud.total
    zs = ys + cloud.total
    stop = min(stop, query.size)
    while start < stop and count < query.samples:
        left = stop - start
        x = load(xs, start, left, math.nan)
        squares = squared_distances(x, load(ys, start, left), load(zs, start, left), query.point)
        bits = hit_bits(squares, query.shell)
        if bits:
            new_count = min(count + count_bits(bits), query.samples)
            for slot in range(count, new_count):
                found[slot] = start + lowest_bit(bits)
                bits = without_lowest_bit(bits)
            count = new_count
        start += lanes(xs)
    return count
