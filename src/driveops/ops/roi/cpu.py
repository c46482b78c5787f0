"""Each box goes through the points of its scan in order. Each lane is a point."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, replay, settings
from driveops.core.plan import MOST_LANES
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import without_lowest_bit
from driveops.cpu.vector import (
    Buffer,
    Vector,
    absolute,
    cast,
    clear,
    flag_bits,
    lanes,
    load,
    lowest_bit,
    splat,
    store,
    truncate,
)
from driveops.ops._shared.boxes.cpu_geometry import in_footprint, repeat_box, turned_back
from driveops.ops._shared.boxes.cpu_table import HALF_X, make_table
from driveops.ops._shared.boxes.table import Box
from driveops.ops._shared.scans import coordinates
from driveops.ops.roi import plan as cpu_plan
from driveops.ops.roi.reference import check_members


class Scene(NamedTuple):
    """Tensors here, buffers in a kernel."""

    xyz: Any  # (3, all_points)
    all_points: int  # B·N
    points: int  # N, of one scan.
    table: Any  # (9, all_boxes)
    all_boxes: int  # B·M
    boxes: int  # M, of one scan.


class Grid(NamedTuple):
    """The cells that each box is cut into, and one core's scratch for finding their members."""

    halves: Any  # (3, all_boxes): the half sides that are cut.
    sizes: tuple[int, ...]  # X, Y and Z.
    cells: int  # X·Y·Z
    max_points: int
    counts: Any  # (cells,): the members of each.
    positions: Any  # (3, lanes)


def roi_members(
    points: Tensor, boxes: Tensor, grid: list[int], max_points: int, hulls: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The first pass only counts, which tells each box where to write in the second."""
    arguments = (points, boxes, hulls, grid, max_points)
    xyz, table, starts = replay.run(_count_members, arguments)
    total = int(starts[-1])
    check_members(total)
    return replay.run(_write_members, (*arguments, xyz, table, starts, total))


def _count_members(
    points: Tensor, boxes: Tensor, hulls: Tensor | None, grid: list[int], max_points: int
) -> tuple[Tensor, Tensor, Tensor]:
    xyz, table = tabulate(points, boxes, hulls)
    plan = cpu_plan.roi_members(settings.current_platform(), points, boxes)
    scene = describe_scene(points, boxes, xyz, table)
    starts = layout.zero(memory.empty(scene.all_boxes + 1, torch.int64))
    _count(plan, scene, describe_grid(scene, grid, max_points, boxes, hulls), starts[1:])
    return xyz, table, starts.cumsum_(0)


def _write_members(
    points: Tensor,
    boxes: Tensor,
    hulls: Tensor | None,
    grid: list[int],
    max_points: int,
    xyz: Tensor,
    table: Tensor,
    starts: Tensor,
    total: int,
) -> tuple[Tensor, Tensor]:
    plan = cpu_plan.roi_members(settings.current_platform(), points, boxes)
    scene = describe_scene(points, boxes, xyz, table)
    rows = memory.empty(total, torch.int64)
    cells = memory.empty(total, torch.int64)
    _list(plan, scene, describe_grid(scene, grid, max_points, boxes, hulls), starts, rows, cells)
    return rows, cells


def roi_first_points(output: list[Tensor], points: Tensor, boxes: Tensor, samples: int, from_floor: bool) -> None:
    plan = cpu_plan.roi_first_points(settings.current_platform(), points, boxes)
    scene = describe_scene(points, boxes, *tabulate(points, boxes))
    index, counts = output
    _take_first(plan, scene, samples, from_floor, index, counts)


def tabulate(points: Tensor, boxes: Tensor, hulls: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The `xyz` and the `table` of a `Scene`. That is the table of the `hulls`, if there are any."""
    boxes = boxes if hulls is None else hulls
    dtype = compute_dtype(torch.promote_types(points.dtype, boxes.dtype))
    return coordinates(points).to(dtype), make_table(boxes, dtype, solid=True)


def describe_scene(points: Tensor, boxes: Tensor, xyz: Tensor, table: Tensor) -> Scene:
    return Scene(xyz, xyz.shape[1], points.shape[-2], table, boxes.shape[:-1].numel(), boxes.shape[-2])


def describe_grid(scene: Scene, sizes: Sequence[int], max_points: int, boxes: Tensor, hulls: Tensor | None) -> Grid:
    """It is the `boxes` that are cut. (M, 7) `hulls` only say which points count."""
    dtype = scene.table.dtype
    if hulls is None:
        halves = scene.table[HALF_X * scene.all_boxes :]
    else:
        halves = layout.dense(boxes.detach()[:, 3:6].T, dtype) / 2
    cells = math.prod(sizes)
    counts = Scratch(cells, torch.int64)
    return Grid(halves, tuple(sizes), cells, max_points, counts, positions=Scratch(3 * MOST_LANES, dtype))


@inline
def _in_frame(scene: Scene, box: Box, scan_start: int, first: int) -> tuple[Vector, Vector, Vector]:
    """A scan's points from its `first` on, from the box's centre and along its axes; NaN beyond the scan's end."""
    xyz = scene.xyz + (scan_start + first)
    remaining = scene.points - first
    x = load(xyz, 0, remaining, math.nan)
    y = load(xyz, scene.all_points, remaining)
    z = load(xyz, 2 * scene.all_points, remaining)
    along, beside = turned_back(x - box.x, y - box.y, box)
    return along, beside, z - box.z


@inline
def _in_cells(offset: Vector, half: Vector, cells: int) -> Vector:
    """An offset from a box's centre, as the number of cells from its lower face."""
    return (offset + half) / (half * 2 / cells)


@inline
def _cell_at(position: float, cells: int) -> int:
    """From 0 to cells − 1. The float is put in range before it becomes an integer; NaN gives 0."""
    whole = truncate(min(position, cast(position, cells))) if position > 0 else 0
    return min(whole, cells - 1)


@kernel
def _count(share: Share, scene: Scene, grid: Grid, counts: Buffer) -> None:
    """Fills (B·M,) `counts` with the number of each box's members."""
    for box in range(share.start, share.stop):
        counts[box] = find_members(scene, grid, box, False, counts, counts)


@kernel
def _list(share: Share, scene: Scene, grid: Grid, starts: Buffer, rows: Buffer, cells: Buffer) -> None:
    """Writes each box's members from its entry of `starts` on."""
    for box in range(share.start, share.stop):
        find_members(scene, grid, box, True, rows + starts[box], cells + starts[box])


@inline
def find_members(scene: Scene, grid: Grid, box_index: int, writes: bool, rows: Buffer, cells: Buffer) -> int:
    """Counts a box's members: the points in it that are among the first `max_points` of their cell.

    If it `writes`, each member's row of all B·N goes into `rows`, and its cell of all B·M·X·Y·Z into `cells`.
    """
    step = lanes(grid.positions)
    box = repeat_box(scene.table, scene.all_boxes, box_index)
    scan_start = box_index // scene.boxes * scene.points
    count = 0
    clear(grid.counts, grid.cells)
    for first in range(0, scene.points, step):
        offsets = _in_frame(scene, box, scan_start, first)
        along, beside, up = offsets
        inside = flag_bits(in_footprint(along, beside, box) & (absolute(up) <= box.half_z))
        if inside:
            for axis in range(3):
                half = splat(grid.halves, grid.halves[axis * scene.all_boxes + box_index])
                store(grid.positions, axis * step, _in_cells(offsets[axis], half, grid.sizes[axis]))
        while inside:
            lane = lowest_bit(inside)
            inside = without_lowest_bit(inside)
            cell = 0
            for axis in range(3):
                cell = cell * grid.sizes[axis] + _cell_at(grid.positions[axis * step + lane], grid.sizes[axis])
            if grid.counts[cell] < grid.max_points:
                if writes:
                    rows[count] = scan_start + first + lane
                    cells[count] = box_index * grid.cells + cell
                grid.counts[cell] += 1
                count += 1
    return count


@kernel
def _take_first(share: Share, scene: Scene, samples: int, from_floor: int, index: Buffer, counts: Buffer) -> None:
    """Fills (B·M, samples) `index` with the first points of each box, and (B·M,) `counts` with how many it found.

    Too few points repeat in turn, and an empty box gets −1. With `from_floor`, a box's z is that of its bottom face.
    """
    for box_index in range(share.start, share.stop):
        box = repeat_box(scene.table, scene.all_boxes, box_index)
        scan_start = box_index // scene.boxes * scene.points
        bottom = box.half_z * (0 if from_floor else -1)
        top = box.half_z * (2 if from_floor else 1)
        taken = index + box_index * samples
        count = 0
        first = 0
        while first < scene.points and count < samples:
            along, beside, up = _in_frame(scene, box, scan_start, first)
            inside = flag_bits(in_footprint(along, beside, box) & (up >= bottom) & (up <= top))
            while inside != 0 and count < samples:
                taken[count] = first + lowest_bit(inside)
                inside = without_lowest_bit(inside)
                count += 1
            first += lanes(scene.xyz)
        counts[box_index] = count
        for slot in range(count, samples):
            taken[slot] = taken[slot - count] if count else -1
