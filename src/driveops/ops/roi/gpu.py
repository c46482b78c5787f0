"""A scan is cut into chunks, and each pair of a box and a chunk has a program.

A first pass counts the points that each finds, which tells it where to write them in a second. So they come out by
box and then by point, as on a CPU.
"""

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core import checks
from driveops.core.gpu_plan import THREADS, launch
from driveops.gpu.kernel import Size, kernel, program, split
from driveops.ops._shared.boxes.gpu_geometry import holds, in_frame, load_points
from driveops.ops._shared.boxes.gpu_table import load_boxes, make_table
from driveops.ops._shared.boxes.table import Box
from driveops.ops.roi import gpu_plan
from driveops.ops.roi.gpu_crowding import keep_first_of_each_cell
from driveops.ops.roi.reference import check_members

MEMBERS_AT_A_TIME = 1 << 22  # Of those that are listed and sorted only to be thinned out.
_MOST_CHUNKS = tl.constexpr(gpu_plan.MOST_CHUNKS)


class _Scene(NamedTuple):
    """The first arguments of the kernels that search."""

    points: Tensor  # (B·N, F), as the caller has them.
    point_stride: int
    axis_stride: int
    per_scan: int  # N
    table: Tensor
    all_boxes: int  # B·M
    boxes_per_scan: int
    chunks: int
    chunk_length: int


def roi_members(points: Tensor, boxes: Tensor, grid: list[int], max_points: int) -> tuple[Tensor, Tensor]:
    """The first pass also counts the points that full cells turn away, so one wait gives the size of the result."""
    scene = _describe(points, boxes)
    if scene.all_boxes == 0:
        return _allocate(scene, 0)
    cell_counts = None
    if max_points < checks.LARGEST_INT:
        checks.fits_memory("grid_size", 4 * scene.all_boxes * math.prod(grid))
        cell_counts = points.new_zeros(scene.all_boxes * math.prod(grid), dtype=torch.int32)
    # The running totals of the points that were found; and then, going on from there, of those turned away.
    ends = points.new_empty(2 * scene.all_boxes * scene.chunks, dtype=torch.int64)
    plan = gpu_plan.for_boxes(scene.all_boxes, scene.chunks)
    _count_members(plan, *scene, *grid, max_points, cell_counts, ends)
    found, turned_away = ends.cumsum_(0).view(2, scene.all_boxes, scene.chunks)[:, :, -1].tolist()
    kept = [end - (lost - found[-1]) for end, lost in zip(found, turned_away, strict=True)]
    found = [0, *found]
    kept = [0, *kept]
    check_members(kept[-1])
    rows, cells = _allocate(scene, kept[-1])

    def list_members(first_box: int, stop_box: int, into: tuple[Tensor, Tensor]) -> None:
        plan = gpu_plan.for_boxes(stop_box - first_box, scene.chunks)
        _list_members(plan, *scene, *grid, first_box, ends, found[first_box], *into)

    if kept[-1] == found[-1]:
        list_members(0, scene.all_boxes, into=(rows, cells))
        return rows, cells
    for first_box, stop_box in _groups(found):
        members = _allocate(scene, found[stop_box] - found[first_box])
        list_members(first_box, stop_box, into=members)
        keep_first_of_each_cell(members, max_points, into=(rows, cells), start=kept[first_box])
    return rows, cells


def roi_first_points(output: list[Tensor], points: Tensor, boxes: Tensor, samples: int, from_floor: bool) -> None:
    scene = _describe(points, boxes)
    index, counts = output
    plan = gpu_plan.for_boxes(scene.all_boxes, scene.chunks)
    chunk_counts = counts.new_empty(plan.programs)
    _take_first(plan, *scene, samples, chunk_counts, None, FROM_FLOOR=from_floor)
    _take_first(plan, *scene, samples, chunk_counts, index, FROM_FLOOR=from_floor)
    _repeat_in_turn(launch(scene.all_boxes, SLOTS=THREADS), scene.chunks, samples, chunk_counts, index, counts)


def _describe(points: Tensor, boxes: Tensor) -> _Scene:
    rows = points.flatten(0, -2)
    table = make_table(boxes, solid=True)
    per_scan = points.shape[-2]
    point_stride, axis_stride = rows.stride()
    chunks, length = gpu_plan.chunks_of(per_scan)
    return _Scene(rows, point_stride, axis_stride, per_scan, table, table.shape[1], boxes.shape[-2], chunks, length)


def _allocate(scene: _Scene, members: int) -> tuple[Tensor, Tensor]:
    """Their rows and their cells."""
    rows = scene.points.new_empty(members, dtype=torch.int64)
    return rows, torch.empty_like(rows)


def _groups(starts: list[int]) -> Iterator[tuple[int, int]]:
    """Runs of boxes with at most MEMBERS_AT_A_TIME members, or of one box, from where each box's members start."""
    first = 0
    while first < len(starts) - 1:
        stop = max(first + 1, bisect.bisect_right(starts, starts[first] + MEMBERS_AT_A_TIME) - 1)
        yield first, stop
        first = stop


class _Task(NamedTuple):
    """What one program looks at."""

    box: Box
    box_index: tl.tensor  # Of all B·M.
    chunk: tl.tensor
    number: tl.tensor  # Of all B·M·chunks, by box and then by chunk.
    scan_start: tl.tensor  # The rows of all B·N where the scan starts, and where the chunk starts and stops.
    start: tl.tensor
    stop: tl.tensor


@kernel
def _count_members(
    points: tl.tensor,
    point_stride: Size,
    axis_stride: Size,
    per_scan: Size,
    table: tl.tensor,
    all_boxes: Size,
    boxes_per_scan: Size,
    chunks: Size,
    chunk_length: Size,
    grid_x: Size,
    grid_y: Size,
    grid_z: Size,
    max_points: Size,
    cell_counts: tl.tensor,
    counts: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a column of (2, B·M·chunks) `counts`: the points that it finds, and those that find their cell full.

    Which chunk's points come too late depends on the order of the atomics, but a box's total does not.
    """
    scene = _Scene(points, point_stride, axis_stride, per_scan, table, all_boxes, boxes_per_scan, chunks, chunk_length)
    task = _find_task(scene, first_box=0, INDEX=INDEX)
    found = tl.zeros((POINTS,), tl.int32)
    turned_away = tl.zeros((POINTS,), tl.int32)
    for first in range(task.start, task.stop, POINTS):
        inside, offsets = _look(scene, task, first + tl.arange(0, POINTS), FROM_FLOOR=False)
        found += inside.to(tl.int32)
        if cell_counts is not None and tl.max(inside.to(tl.int32)) > 0:
            cell = _cell(task, offsets, grid_x, grid_y, grid_z)
            earlier = tl.atomic_add(cell_counts + cell, 1, mask=inside, sem="relaxed")
            turned_away += (inside & (earlier >= max_points)).to(tl.int32)
    tl.store(counts + task.number, tl.sum(found))
    tl.store(counts + tl.num_programs(0) + task.number, tl.sum(turned_away))


@kernel
def _list_members(
    points: tl.tensor,
    point_stride: Size,
    axis_stride: Size,
    per_scan: Size,
    table: tl.tensor,
    all_boxes: Size,
    boxes_per_scan: Size,
    chunks: Size,
    chunk_length: Size,
    grid_x: Size,
    grid_y: Size,
    grid_z: Size,
    first_box: Size,
    ends: tl.tensor,
    first_member: Size,
    rows: tl.tensor,
    cells: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes the row and the cell of each point that it finds. The lists begin with `first_box`'s `first_member`."""
    scene = _Scene(points, point_stride, axis_stride, per_scan, table, all_boxes, boxes_per_scan, chunks, chunk_length)
    task = _find_task(scene, first_box, INDEX)
    member = tl.load(ends + task.number - 1, mask=task.number > 0, other=0) - first_member
    end = tl.load(ends + task.number) - first_member
    first = task.start
    while (first < task.stop) & (member < end):
        row = first + tl.arange(0, POINTS)
        inside, offsets = _look(scene, task, row, FROM_FLOOR=False)
        hits = tl.sum(inside.to(tl.int32))
        if hits > 0:
            place = member + tl.cumsum(inside.to(tl.int32), axis=0) - 1
            tl.store(rows + place, row, mask=inside & (place < end))
            tl.store(cells + place, _cell(task, offsets, grid_x, grid_y, grid_z), mask=inside & (place < end))
        member += hits
        first += POINTS


@kernel
def _take_first(
    points: tl.tensor,
    point_stride: Size,
    axis_stride: Size,
    per_scan: Size,
    table: tl.tensor,
    all_boxes: Size,
    boxes_per_scan: Size,
    chunks: Size,
    chunk_length: Size,
    samples: Size,
    chunk_counts: tl.tensor,
    index: tl.tensor,
    FROM_FLOOR: tl.constexpr,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes the points that it finds into its box's row of (B·M, samples) `index`, after those of earlier chunks.

    With no `index`, it only leaves their number in (B·M, chunks) `chunk_counts`. It may stop counting at `samples`.
    """
    scene = _Scene(points, point_stride, axis_stride, per_scan, table, all_boxes, boxes_per_scan, chunks, chunk_length)
    task = _find_task(scene, first_box=0, INDEX=INDEX)
    slot = tl.zeros((), tl.int64)
    end = tl.cast(samples, tl.int64)
    if index is not None:
        slot = _found_before(chunk_counts + task.box_index * chunks, task.chunk)
        end = tl.minimum(end, slot + tl.load(chunk_counts + task.number))
    first = task.start
    while (first < task.stop) & (slot < end):
        row = first + tl.arange(0, POINTS)
        inside, _ = _look(scene, task, row, FROM_FLOOR)
        hits = tl.sum(inside.to(tl.int32))
        if index is not None and hits > 0:
            place = slot + tl.cumsum(inside.to(tl.int32), axis=0) - 1
            tl.store(index + task.box_index * samples + place, row - task.scan_start, mask=inside & (place < end))
        slot += hits
        first += POINTS
    if index is None:
        tl.store(chunk_counts + task.number, slot)


@kernel
def _repeat_in_turn(
    chunks: Size,
    samples: Size,
    chunk_counts: tl.tensor,
    index: tl.tensor,
    counts: tl.tensor,
    SLOTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills the rest of one box's row of `index` with the points that it has, or with −1. Those it only reads."""
    box = program(INDEX)
    count = tl.minimum(_found_before(chunk_counts + box * chunks, chunks), samples).to(INDEX)
    tl.store(counts + box, count)
    taken = index + box * samples
    for first in range(count, samples, SLOTS):
        slot = first + tl.arange(0, SLOTS)
        point = tl.load(taken + slot % tl.maximum(count, 1), mask=(slot < samples) & (count > 0), other=-1)
        tl.store(taken + slot, point, mask=slot < samples)


@triton.jit
def _find_task(scene: _Scene, first_box: tl.tensor, INDEX: tl.constexpr) -> _Task:
    """Neighbouring programs have the same chunk, so that they find its points in the cache."""
    chunk, box_index = split(program(INDEX), tl.num_programs(0) // scene.chunks)
    box_index += first_box
    box = load_boxes(scene.table, scene.all_boxes, box_index, box_index < scene.all_boxes)
    scan_start = box_index // scene.boxes_per_scan * scene.per_scan
    start = scan_start + chunk * scene.chunk_length
    stop = tl.minimum(start + scene.chunk_length, scan_start + scene.per_scan)
    return _Task(box, box_index, chunk, box_index * scene.chunks + chunk, scan_start, start, stop)


@triton.jit
def _look(scene: _Scene, task: _Task, row: tl.tensor, FROM_FLOOR: tl.constexpr) -> tl.tuple:
    """Which of these rows' points the box holds, and where they lie in its frame."""
    wanted = row < task.stop
    x, y, z = load_points(scene.points + row.to(task.start.dtype) * scene.point_stride, scene.axis_stride, wanted)
    along, beside, above = in_frame(task.box, x, y, z)
    if FROM_FLOOR:
        inside = holds(task.box, along, beside, tl.zeros_like(above)) & (above >= 0) & (above <= 2 * task.box.half_z)
    else:
        inside = holds(task.box, along, beside, above)
    return wanted & inside, (along, beside, above)


@triton.jit
def _cell(task: _Task, offsets: tl.tuple, grid_x: tl.tensor, grid_y: tl.tensor, grid_z: tl.tensor) -> tl.tensor:
    """Of all B·M·X·Y·Z."""
    cell = task.box_index.to(tl.int64) * grid_x + cell_along(offsets[0], task.box.half_x, grid_x)
    cell = cell * grid_y + cell_along(offsets[1], task.box.half_y, grid_y)
    return cell * grid_z + cell_along(offsets[2], task.box.half_z, grid_z)


@triton.jit
def cell_along(offset: tl.tensor, half: tl.tensor, cells: tl.tensor) -> tl.tensor:
    """From 0 to cells − 1. The float is put in range before it becomes an integer; NaN gives 0."""
    limit = tl.cast(cells, tl.float32)
    side = tl.broadcast_to(tl.div_rn(2 * half, limit), offset.shape)
    position = tl.div_rn(offset + half, side)
    whole = tl.where(position > 0, tl.minimum(position, limit), 0.0).to(tl.int64)
    return tl.minimum(whole, cells - 1)


@triton.jit
def _found_before(box_counts: tl.tensor, chunk: tl.tensor) -> tl.tensor:
    """The points of one box in the chunks before this one."""
    earlier = tl.arange(0, _MOST_CHUNKS)
    return tl.sum(tl.load(box_counts + earlier, mask=earlier < chunk, other=0))
