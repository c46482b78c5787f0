"""A box reads its scan in order. Each lane is a point."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Scratch, Share, inline, kernel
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
from driveops.ops._shared.boxes.cpu_geometry import repeat_box, turned_back
from driveops.ops._shared.boxes.table import Box, make_table
from driveops.ops._shared.scans import coordinates
from driveops.ops.roi.plan import plan_boxes
from driveops.ops.roi.reference import check_members


class Scene(NamedTuple):
    xyz: Buffer  # (3, all_points)
    all_points: int
    points: int  # Of one scan.
    table: Buffer  # (9, all_boxes)
    all_boxes: int
    boxes: int


def roi_members(points: Tensor, boxes: Tensor, grid: list[int], max_points: int) -> tuple[Tensor, Tensor]:
    """The first pass only counts, which tells each box where to write in the second."""
    scene, dtype = _scene(points, boxes)
    plan = plan_boxes(scene.all_boxes, scene.points, settings.current_platform())
    starts = memory.empty(scene.all_boxes + 1, torch.int64)
    scratch, nowhere = (Scratch(math.prod(grid), torch.int64), Scratch(3 * 16, dtype)), starts[:0]
    _list_members(plan, scene, tuple(grid), max_points, starts, False, nowhere, nowhere, *scratch)
    starts[0] = 0
    total = int(starts.cumsum_(0)[-1])
    check_members(total)
    rows, cells = memory.empty(total, torch.int64), memory.empty(total, torch.int64)
    _list_members(plan, scene, tuple(grid), max_points, starts, True, rows, cells, *scratch)
    return rows, cells


def roi_first_points(output: list[Tensor], points: Tensor, boxes: Tensor, samples: int, from_floor: bool) -> None:
    scene, _ = _scene(points, boxes)
    plan = plan_boxes(scene.all_boxes, scene.points, settings.current_platform())
    _take_first(plan, scene, samples, from_floor, *output)


def _scene(points: Tensor, boxes: Tensor) -> tuple[Scene, torch.dtype]:
    dtype = compute_dtype(torch.promote_types(points.dtype, boxes.dtype))
    xyz, table = coordinates(points).to(dtype), make_table(boxes.detach(), dtype, solid=True)
    return Scene(xyz, xyz.shape[1], points.shape[-2], table, table.shape[1], boxes.shape[-2]), dtype  # type: ignore[arg-type]


@inline
def _in_frame(scene: Scene, box: Box, first: int, i: int) -> tuple[Vector, Vector, Vector]:
    """Points from `i` on of the scan that begins at `first`; NaN beyond its end."""
    xs, left = scene.xyz + (first + i), scene.points - i
    along, beside = turned_back(load(xs, 0, left, math.nan) - box.x, load(xs, scene.all_points, left) - box.y, box)
    return along, beside, load(xs, 2 * scene.all_points, left) - box.z


@inline
def _over_footprint(box: Box, along: Vector, beside: Vector) -> Vector:
    return (absolute(along) <= box.half_x) & (absolute(beside) <= box.half_y) & (box.radius > 0)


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
    used: Buffer,
    places: Buffer,
) -> None:
    """Unless it `writes`, it leaves each box's count in the next box's start."""
    step, volume = lanes(places), grid[0] * grid[1] * grid[2]
    for number in range(share.start, share.stop):
        box, first, count = repeat_box(scene.table, scene.all_boxes, number), number // scene.boxes * scene.points, 0
        clear(used, volume)
        for i in range(0, scene.points, step):
            along, beside, up = _in_frame(scene, box, first, i)
            inside = flag_bits(_over_footprint(box, along, beside) & (absolute(up) <= box.half_z))
            if inside:
                store(places, 0, (along + box.half_x) / (box.half_x * 2 / grid[0]))
                store(places, step, (beside + box.half_y) / (box.half_y * 2 / grid[1]))
                store(places, 2 * step, (up + box.half_z) / (box.half_z * 2 / grid[2]))
            while inside:
                lane, cell = lowest_bit(inside), 0
                inside &= inside - 1
                for axis in range(3):
                    place = places[axis * step + lane]
                    whole = truncate(min(place, cast(place, grid[axis]))) if place > 0 else 0
                    cell = cell * grid[axis] + min(whole, grid[axis] - 1)
                if used[cell] < max_points:
                    if writes:
                        rows[starts[number] + count] = first + i + lane
                        cells[starts[number] + count] = number * volume + cell
                    used[cell] += 1
                    count += 1
        if not writes:
            starts[number + 1] = count


@kernel
def _take_first(share: Share, scene: Scene, samples: int, from_floor: int, index: Buffer, counts: Buffer) -> None:
    for number in range(share.start, share.stop):
        box, taken, count, i = repeat_box(scene.table, scene.all_boxes, number), index + number * samples, 0, 0
        first = number // scene.boxes * scene.points
        low, high = box.half_z * (from_floor - 1), box.half_z * (from_floor + 1)
        while i < scene.points and count < samples:
            along, beside, up = _in_frame(scene, box, first, i)
            inside = flag_bits(_over_footprint(box, along, beside) & (up >= low) & (up <= high))
            while inside != 0 and count < samples:
                taken[count] = i + lowest_bit(inside)
                inside, count = inside & inside - 1, count + 1
            i += lanes(scene.xyz)
        counts[number] = count
        for slot in range(count, samples):
            taken[slot] = taken[slot - count] if count else -1
