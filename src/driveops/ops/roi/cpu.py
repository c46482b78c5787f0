"""Each box goes through the points of its scan in order. Each lane is a point."""

import math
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
    store,
    truncate,
)
from driveops.ops._shared.boxes.cpu_geometry import in_footprint, repeat_box, turned_back
from driveops.ops._shared.boxes.cpu_table import make_table
from driveops.ops._shared.boxes.table import Box
from driveops.ops._shared.scans import coordinates
from driveops.ops.roi import plan as cpu_plan
from driveops.ops.roi.reference import check_members


class Scene(NamedTuple):
    xyz: Buffer  # (3, all_points)
    all_points: int  # B·N
    points: int  # N, of one scan.
    table: Buffer  # (9, all_boxes)
    all_boxes: int  # B·M
    boxes: int  # M, of one scan.


def roi_members(points: Tensor, boxes: Tensor, grid: list[int], max_points: int) -> tuple[Tensor, Tensor]:
    """The first pass only counts, which tells each box where to write in the second."""
    xyz, table, starts = replay.run(_count_members, (points, boxes, grid, max_points))
    total = int(starts[-1])
    check_members(total)
    return replay.run(_write_members, (points, boxes, grid, max_points, xyz, table, starts, total))


def _count_members(points: Tensor, boxes: Tensor, grid: list[int], max_points: int) -> tuple[Tensor, Tensor, Tensor]:
    xyz, table = _tabulate(points, boxes)
    starts = layout.zero(memory.empty(boxes.shape[:-1].numel() + 1, torch.int64))
    _pass_over_boxes(points, boxes, grid, max_points, xyz, table, starts, writes=False, rows=starts, cells=starts)
    return xyz, table, starts.cumsum_(0)


def _write_members(*arguments: Any) -> tuple[Tensor, Tensor]:
    *scene, total = arguments
    rows = memory.empty(total, torch.int64)
    cells = memory.empty(total, torch.int64)
    _pass_over_boxes(*scene, writes=True, rows=rows, cells=cells)
    return rows, cells


def _pass_over_boxes(
    points: Tensor,
    boxes: Tensor,
    grid: list[int],
    max_points: int,
    xyz: Tensor,
    table: Tensor,
    starts: Tensor,
    *,
    writes: bool,
    rows: Tensor,
    cells: Tensor,
) -> None:
    """Unless it `writes`, it leaves `rows` and `cells` alone."""
    plan = cpu_plan.roi_members(settings.current_platform(), points, boxes)
    scene = _scene(points, boxes, xyz, table)
    cell_counts = Scratch(math.prod(grid), torch.int64)
    positions = Scratch(3 * MOST_LANES, xyz.dtype)
    _list_members(plan, scene, tuple(grid), max_points, starts, writes, rows, cells, cell_counts, positions)


def roi_first_points(output: list[Tensor], points: Tensor, boxes: Tensor, samples: int, from_floor: bool) -> None:
    plan = cpu_plan.roi_first_points(settings.current_platform(), points, boxes)
    scene = _scene(points, boxes, *_tabulate(points, boxes))
    index, counts = output
    _take_first(plan, scene, samples, from_floor, index, counts)


def _tabulate(points: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    dtype = compute_dtype(torch.promote_types(points.dtype, boxes.dtype))
    return coordinates(points).to(dtype), make_table(boxes, dtype, solid=True)


def _scene(points: Tensor, boxes: Tensor, xyz: Tensor, table: Tensor) -> Scene:
    return Scene(xyz, xyz.shape[1], points.shape[-2], table, boxes.shape[:-1].numel(), boxes.shape[-2])  # type: ignore[arg-type]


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
def _list_members(
    share: Share,
    scene: Scene,
    grid: tuple[int, ...],
    max_points: int,
    starts: Buffer,
    writes: int,
    rows: Buffer,
    cells: Buffer,
    cell_counts: Buffer,
    positions: Buffer,
) -> None:
    """Finds each box's members: the points in it that are among the first `max_points` of their cell.

    If it `writes`, each member's row of all B·N goes into `rows`, and its cell of all B·M·X·Y·Z into `cells`, from the
    box's entry of (B·M + 1,) `starts` on. Otherwise it leaves their number in the next box's entry. `cell_counts` is
    (X·Y·Z,) scratch, and `positions` is (3, lanes).
    """
    step = lanes(positions)
    cells_per_box = grid[0] * grid[1] * grid[2]
    for box_index in range(share.start, share.stop):
        box = repeat_box(scene.table, scene.all_boxes, box_index)
        scan_start = box_index // scene.boxes * scene.points
        count = 0
        clear(cell_counts, cells_per_box)
        for first in range(0, scene.points, step):
            along, beside, up = _in_frame(scene, box, scan_start, first)
            inside = flag_bits(in_footprint(along, beside, box) & (absolute(up) <= box.half_z))
            if inside:
                store(positions, 0, _in_cells(along, box.half_x, grid[0]))
                store(positions, step, _in_cells(beside, box.half_y, grid[1]))
                store(positions, 2 * step, _in_cells(up, box.half_z, grid[2]))
            while inside:
                lane = lowest_bit(inside)
                inside = without_lowest_bit(inside)
                cell = 0
                for axis in range(3):
                    cell = cell * grid[axis] + _cell_at(positions[axis * step + lane], grid[axis])
                if cell_counts[cell] < max_points:
                    if writes:
                        rows[starts[box_index] + count] = scan_start + first + lane
                        cells[starts[box_index] + count] = box_index * cells_per_box + cell
                    cell_counts[cell] += 1
                    count += 1
        if not writes:
            starts[box_index + 1] = count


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
