"""A query walks its scan's k-d tree to the leaves that its cube reaches, and tests their points a vector at a time."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core.plan import MOST_LANES
from driveops.cpu.kernel import Scratch, inline
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import (
    Buffer,
    Vector,
    absolute,
    cast,
    count_bits,
    flag_bits,
    floor,
    lanes,
    load,
    lowest_bit,
    store,
    truncate,
    where,
)
from driveops.ops.points.cpu_index_set import IndexSet, add_below, take_lowest
from driveops.ops.points.cpu_tree import (
    MOST_LEVELS,
    NO_POINT,
    Cloud,
    Forest,
    Point,
    Tree,
    is_finite,
    make_cloud,
    point_at,
    tree_of,
)
from driveops.ops.points.cpu_tree_building import build_forest
from driveops.ops.points.vector_pooling.reference import Cube

_LEAF_SIZE = 64
_COMMON = 32  # Neighbours are common if one point in so many is one.


class Scene(NamedTuple):
    cloud: Cloud
    forest: Forest
    queries: Cloud
    cube: Cube
    nodes: Buffer  # Scratch: a stack of those that are still to be visited.
    positions: Buffer  # Scratch: (3, lanes).


def describe_scene(
    points: Tensor, queries: Tensor, counts: Tensor | None, query_counts: Tensor | None, cube: Cube
) -> Scene:
    cloud = make_cloud(points, counts)
    return Scene(
        cloud=cloud,
        forest=build_forest(cloud, _LEAF_SIZE),
        queries=make_cloud(queries, query_counts),
        cube=cube,
        nodes=Scratch(MOST_LEVELS, torch.int64),  # type: ignore[arg-type]
        positions=Scratch(3 * MOST_LANES, cloud.xyz.dtype),  # type: ignore[arg-type, attr-defined]
    )


@inline
def count_cells(cube: Cube) -> int:
    return cube.cells_x * cube.cells_y * cube.cells_z


@inline
def common_from(cloud: Cloud, scan: int) -> int:
    """From so many neighbours on, reading the scan in order is quicker than sorting what the tree finds."""
    return (cloud.bounds[scan + 1] - cloud.bounds[scan]) // _COMMON + 1


@inline
def read_in_order(scene: Scene, scan: int, centre: Point, run: Buffer, most: int) -> int:
    """Writes the rows of up to `most` of the first neighbours, and says how many."""
    cloud = scene.cloud
    row = cloud.bounds[scan]
    stop = cloud.bounds[scan + 1]
    count = 0
    while count < most and row < stop:
        x = load(cloud.xyz, row, stop - row, math.nan) - centre[0]
        y = load(cloud.xyz, cloud.total + row, stop - row) - centre[1]
        z = load(cloud.xyz, 2 * cloud.total + row, stop - row) - centre[2]
        inside = _inside_bits(x, y, z, scene.cube)
        while inside != 0 and count < most:
            run[count] = row + lowest_bit(inside)
            inside = without_lowest_bit(inside)
            count += 1
        row += lanes(cloud.xyz)
    return count


@inline
def count_neighbours(scene: Scene, scan: int, centre: Point, enough: int) -> int:
    """It may stop once they are `enough`."""
    tree = tree_of(scene.forest, scan)
    count = 0
    leaf, depth = _next_leaf(scene, tree, centre, _start_walk(scene, tree, centre))
    while leaf >= 0 and count < enough:
        count += count_bits(_leaf_bits(tree, leaf, centre, scene.cube))
        leaf, depth = _next_leaf(scene, tree, centre, depth)
    return count


@inline
def add_neighbours(scene: Scene, scan: int, centre: Point, enough: int, hits: IndexSet) -> int:
    """As `count_neighbours`, and adds them to `hits`."""
    tree = tree_of(scene.forest, scan)
    count = 0
    leaf, depth = _next_leaf(scene, tree, centre, _start_walk(scene, tree, centre))
    while leaf >= 0 and count < enough:
        inside = _leaf_bits(tree, leaf, centre, scene.cube)
        count += add_below(hits, tree.indices + leaf * _LEAF_SIZE, inside, NO_POINT)
        leaf, depth = _next_leaf(scene, tree, centre, depth)
    return count


@inline
def take_rows(scene: Scene, scan: int, hits: IndexSet, run: Buffer, most: int) -> int:
    """Writes the rows of up to `most` of the first hits, and says how many. It leaves `hits` empty."""
    count = take_lowest(hits, most, run)
    for place in range(count):
        run[place] += scene.cloud.bounds[scan]
    return count


@inline
def locate(
    scene: Scene, centre: Point, rows: Buffer, length: int, first_cell: int, cells: Buffer, offsets: Buffer
) -> None:
    """Fills (length,) `cells`, which count from `first_cell`, and (length, 3) `offsets` for one query's `rows`."""
    step = lanes(scene.positions)
    for first in range(0, length, step):
        count = min(step, length - first)
        for lane in range(count):
            point = point_at(scene.cloud, rows[first + lane])
            for axis in range(3):
                offsets[3 * (first + lane) + axis] = point[axis] - centre[axis]
                scene.positions[axis * step + lane] = point[axis] - centre[axis]
        x = load(scene.positions, 0, count)
        y = load(scene.positions, step, count)
        z = load(scene.positions, 2 * step, count)
        _store_positions(scene, x, y, z)
        for lane in range(count):
            cells[first + lane] = first_cell + _cell_of_lane(scene, lane)


@inline
def lower_firsts(scene: Scene, scan: int, centre: Point, lowest: Buffer) -> None:
    """Lowers each cell's index in (G,) `lowest` to that of any point in it."""
    tree = tree_of(scene.forest, scan)
    leaf, depth = _next_leaf(scene, tree, centre, _start_walk(scene, tree, centre))
    while leaf >= 0:
        _lower_by_leaf(scene, tree, leaf, centre, lowest)
        leaf, depth = _next_leaf(scene, tree, centre, depth)


@inline
def _lower_by_leaf(scene: Scene, tree: Tree, leaf: int, centre: Point, lowest: Buffer) -> None:
    for slot in range(0, _LEAF_SIZE, lanes(tree.slots)):
        x, y, z = _leaf_offsets(tree, leaf, slot, centre)
        inside = _inside_bits(x, y, z, scene.cube)
        if inside:
            _store_positions(scene, x, y, z)
        while inside:
            lane = lowest_bit(inside)
            inside = without_lowest_bit(inside)
            cell = _cell_of_lane(scene, lane)
            lowest[cell] = min(lowest[cell], tree.indices[leaf * _LEAF_SIZE + slot + lane])


@inline
def _start_walk(scene: Scene, tree: Tree, centre: Point) -> int:
    """Gives the depth of the stack."""
    scene.nodes[0] = 1
    return 1 if tree.leaves > 0 and is_finite(centre) else 0


@inline
def _next_leaf(scene: Scene, tree: Tree, centre: Point, depth: int) -> tuple[int, int]:
    """The next one that the cube reaches, or −1; and the new depth of the stack."""
    radius = cast(tree.boxes, scene.cube.radius)
    while depth:
        depth -= 1
        node = scene.nodes[depth]
        if node >= tree.leaves:
            return node - tree.leaves, depth
        for child in (2 * node + 1, 2 * node):
            scene.nodes[depth] = child
            depth += _gap(tree.boxes + 6 * child, centre) <= radius
    return -1, 0


@inline
def _gap(box: Buffer, point: Point) -> float:
    """Along the axis where it is widest. Rounding keeps order, so no point in the box is given a smaller offset."""
    x = max(box[0] - point[0], point[0] - box[3])
    y = max(box[1] - point[1], point[1] - box[4])
    z = max(box[2] - point[2], point[2] - box[5])
    return max(x, y, z)


@inline
def _leaf_offsets(tree: Tree, leaf: int, slot: int, centre: Point) -> tuple[Vector, Vector, Vector]:
    at = tree.slots + (3 * leaf * _LEAF_SIZE + slot)
    return load(at, 0) - centre[0], load(at, _LEAF_SIZE) - centre[1], load(at, 2 * _LEAF_SIZE) - centre[2]


@inline
def _leaf_bits(tree: Tree, leaf: int, centre: Point, cube: Cube) -> int:
    """A bit for each slot of the leaf: whether its point is a neighbour."""
    bits = 0
    for slot in range(0, _LEAF_SIZE, lanes(tree.slots)):
        x, y, z = _leaf_offsets(tree, leaf, slot, centre)
        bits |= _inside_bits(x, y, z, cube) << slot
    return bits


@inline
def _inside_bits(x: Vector, y: Vector, z: Vector, cube: Cube) -> int:
    in_cube = (absolute(x) <= cube.radius) & (absolute(y) <= cube.radius) & (absolute(z) <= cube.radius)
    if cube.high == math.inf:
        return flag_bits(in_cube)
    return flag_bits(in_cube & (x * x + y * y + z * z <= cube.high))


@inline
def _store_positions(scene: Scene, x: Vector, y: Vector, z: Vector) -> None:
    """Leaves the cells of these offsets, along each axis, for `_cell_of_lane`."""
    cube = scene.cube
    step = lanes(scene.positions)
    store(scene.positions, 0, _cell_along(x, cube.radius, cube.side_x, cube.cells_x - 1 + cube.spills))
    store(scene.positions, step, _cell_along(y, cube.radius, cube.side_y, cube.cells_y - 1 + cube.spills))
    store(scene.positions, 2 * step, _cell_along(z, cube.radius, cube.side_z, cube.cells_z - 1 + cube.spills))


@inline
def _cell_along(offset: Vector, radius: float, side: float, last: int) -> Vector:
    """From 0 to `last`, still as floats. NaN gives 0."""
    position = floor((offset + radius) / side)
    return where(position > 0, where(position < last, position, last), 0)


@inline
def _cell_of_lane(scene: Scene, lane: int) -> int:
    cube = scene.cube
    step = lanes(scene.positions)
    line = truncate(scene.positions[lane]) * cube.cells_y + truncate(scene.positions[step + lane])
    cell = line * cube.cells_z + truncate(scene.positions[2 * step + lane])
    return min(cell, count_cells(cube) - 1)
