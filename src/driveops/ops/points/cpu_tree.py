"""A k-d tree for each scan. It only ever rules points out, so no result depends on its shape.

A tree is complete and has 2ⁿ leaves. Node 1 is the root, and node i has the children 2i and 2i + 1. Each leaf has the
same number of slots: its points in the order of their indices, and then NaN. Points that are not finite are left out.
"""

import itertools
import math
from typing import NamedTuple

from torch import Tensor

from driveops.core import memory, settings
from driveops.core.constants import Constants
from driveops.core.plan import ceil_div, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, cast, load
from driveops.ops._shared import scans

Point = tuple[float, float, float]
NO_POINT = 2**62
MOST_LEVELS = 64  # Of any tree, and so the most nodes that a depth-first walk has waiting.
_WORK_PER_POINT = 6  # Of copying it.


class PointRows(NamedTuple):
    """The points of all scans, as the caller has them."""

    values: Buffer
    row_stride: int
    axis_stride: int
    axes: int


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


def make_cloud(points: Tensor, counts: Tensor | None) -> Cloud:
    """`scans.coordinates`, and `scans.bounds` as plain numbers."""
    cloud = empty_cloud(points, counts)
    plan = streaming_plan("point", cloud.total, _WORK_PER_POINT, settings.current_platform())
    _split_axes(plan, point_rows(points), cloud)
    return cloud


def empty_cloud(points: Tensor, counts: Tensor | None) -> Cloud:
    """With room for the coordinates."""
    total = points.shape[:-1].numel()
    sizes = [points.shape[-2]] * scans.count_scans(points, None) if counts is None else counts.tolist()
    bounds = itertools.accumulate(sizes, lambda start, size: min(start + max(size, 0), total), initial=0)
    return Cloud(memory.empty(3 * total, compute_dtype(points.dtype)), total, Constants("q", bounds))  # type: ignore[arg-type]


def point_rows(points: Tensor) -> PointRows:
    rows = points.flatten(0, -2)
    return PointRows(rows, *rows.stride(), axes=rows.shape[1])  # type: ignore[arg-type, misc]


@kernel
def _split_axes(share: Share, rows: PointRows, cloud: Cloud) -> None:
    for row in range(share.start, share.stop):
        copy_point(rows, row, cloud, row)


@inline
def copy_point(rows: PointRows, row: int, cloud: Cloud, place: int) -> None:
    """Points in a plane have z = 0."""
    point = rows.values + row * rows.row_stride
    cloud.xyz[place] = point[0]
    cloud.xyz[cloud.total + place] = point[rows.axis_stride]
    cloud.xyz[2 * cloud.total + place] = point[2 * rows.axis_stride] if rows.axes > 2 else cast(point, 0)


def scan_sizes(cloud: Cloud) -> list[int]:
    bounds: Constants = cloud.bounds  # type: ignore[assignment]
    return [stop - start for start, stop in itertools.pairwise(bounds)]


def count_leaves(points: int, leaf_size: int) -> int:
    """Of the tree of a scan with that many points."""
    return 1 << (ceil_div(points, leaf_size) - 1).bit_length() if points else 0


@inline
def tree_of(forest: Forest, scan: int) -> Tree:
    first = forest.first_leaves[scan]
    return Tree(
        slots=forest.slots + 3 * first * forest.leaf_size,
        indices=forest.indices + first * forest.leaf_size,
        boxes=forest.boxes + 12 * first,
        lowest=forest.lowest + 2 * first,
        leaf_size=forest.leaf_size,
        leaves=forest.first_leaves[scan + 1] - first,
    )


@inline
def scan_of(cloud: Cloud, row: int, earlier_scan: int) -> int:
    """The scan that holds the row, given that of an earlier row."""
    scan = earlier_scan
    while cloud.bounds[scan + 1] <= row:
        scan += 1
    return scan


@inline
def point_at(cloud: Cloud, row: int) -> Point:
    return cloud.xyz[row], cloud.xyz[cloud.total + row], cloud.xyz[2 * cloud.total + row]


@inline
def squared_distances(x: Vector, y: Vector, z: Vector, point: Point) -> Vector:
    x = x - point[0]
    y = y - point[1]
    z = z - point[2]
    return x * x + y * y + z * z


@inline
def leaf_distances(tree: Tree, leaf: int, slot: int, point: Point) -> Vector:
    size = tree.leaf_size
    at = tree.slots + (3 * leaf * size + slot)
    return squared_distances(load(at, 0), load(at, size), load(at, 2 * size), point)


@inline
def box_distance(boxes: Buffer, node: int, point: Point) -> float:
    """Rounding keeps order, so this is never more than the squared distance that any point of the node is given."""
    box = boxes + 6 * node
    zero = cast(boxes, 0)
    x = max(box[0] - point[0], point[0] - box[3], zero)
    y = max(box[1] - point[1], point[1] - box[4], zero)
    z = max(box[2] - point[2], point[2] - box[5], zero)
    return x * x + y * y + z * z


@inline
def corner_distance(boxes: Buffer, node: int, point: Point) -> float:
    """To the farthest corner: never less than the squared distance that any point of the node is given."""
    box = boxes + 6 * node
    x = max(point[0] - box[0], box[3] - point[0])
    y = max(point[1] - box[1], box[4] - point[1])
    z = max(point[2] - box[2], box[5] - point[2])
    return x * x + y * y + z * z


@inline
def is_finite(point: Point) -> bool:
    return (abs(point[0]) < math.inf) & (abs(point[1]) < math.inf) & (abs(point[2]) < math.inf)


@inline
def is_same(a: Point, b: Point) -> bool:
    return (a[0] == b[0]) & (a[1] == b[1]) & (a[2] == b[2])
