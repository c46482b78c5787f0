"""The grids of `member_lists`, with no sort and no wait.

To list the members, a program owns some cells of one box and reads the scan in order. It keeps their counts in
registers. Pooling and the gradient then go through all cells, a block at a time.
"""

import math

import triton.language as tl
from torch import Tensor

from driveops.gpu.kernel import Size, kernel, load_f32, program, split
from driveops.ops._shared.boxes.gpu_geometry import holds, in_frame, load_points
from driveops.ops._shared.boxes.gpu_table import read_boxes
from driveops.ops.roi import gpu_plan
from driveops.ops.roi.gpu import cell_along


def roi_grids(
    output: list[Tensor],
    points: Tensor,
    features: Tensor,
    boxes: Tensor,
    hulls: Tensor | None,
    grid: list[int],
    slots: int,
    reduce: str,
) -> None:
    members, pooled, argmax = output
    boxes = boxes.contiguous()
    hulls = boxes if hulls is None else hulls.contiguous()
    plan = gpu_plan.for_member_lists(len(boxes), math.prod(grid))
    _fill_member_lists(plan, points, *points.stride(), len(points), boxes, hulls, *grid, slots, members.zero_())
    cells = members.shape[:4].numel()
    channels = features.shape[1]
    plan = gpu_plan.for_cells(cells, channels)
    winners = argmax if reduce == "max" else None
    _pool_member_lists(plan, members, cells, slots, features.contiguous(), channels, pooled, winners)


def roi_grids_gradient(output: Tensor, grad: Tensor, members: Tensor, argmax: Tensor, points: int, reduce: str) -> None:
    cells = members.shape[:4].numel()
    channels = grad.shape[4]
    plan = gpu_plan.for_cells(cells, channels)
    winners = argmax.contiguous() if reduce == "max" else None
    lists = (members.contiguous(), cells, members.shape[4])
    _spread_to_members(plan, *lists, grad.contiguous(), channels, winners, points, output.zero_())


@kernel
def _fill_member_lists(
    points: tl.tensor,
    point_stride: Size,
    axis_stride: Size,
    count: Size,
    boxes: tl.tensor,
    hulls: tl.tensor,
    grid_x: Size,
    grid_y: Size,
    grid_z: Size,
    slots: Size,
    members: tl.tensor,
    POINTS: tl.constexpr,
    CELLS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills the lists of a block of one box's cells. Each round of the inner loop serves one cell's new points."""
    cells = tl.cast(grid_x, INDEX) * grid_y * grid_z
    box, block = split(program(INDEX), tl.cdiv(cells, CELLS))
    hull = read_boxes(hulls + 7 * box, 1, box >= 0, COLUMNS=7, SOLID=True)
    half_x = tl.load(boxes + 7 * box + 3).to(tl.float32) * 0.5
    half_y = tl.load(boxes + 7 * box + 4).to(tl.float32) * 0.5
    half_z = tl.load(boxes + 7 * box + 5).to(tl.float32) * 0.5
    lists = members + (box * cells + block * CELLS) * slots
    own = tl.arange(0, CELLS).to(INDEX)
    counts = tl.zeros((CELLS,), INDEX)
    for first in range(0, count, POINTS):
        row = first + tl.arange(0, POINTS).to(INDEX)
        x, y, z = load_points(points + row * point_stride, axis_stride, row < count)
        along, beside, above = in_frame(hull, x, y, z)
        inside = (row < count) & holds(hull, along, beside, above)
        if tl.max(inside.to(tl.int32)) > 0:
            line = cell_along(along, half_x, grid_x) * grid_y + cell_along(beside, half_y, grid_y)
            cell = (line * grid_z + cell_along(above, half_z, grid_z)).to(INDEX) - block * CELLS
            current = tl.min(tl.where(inside & (cell >= 0), cell, CELLS))
            while current < CELLS:
                joins = inside & (cell == current)
                place = tl.sum(tl.where(own == current, counts, 0)) + tl.cumsum(joins.to(tl.int32), axis=0)
                tl.store(lists + current * slots + place, row, mask=joins & (place < slots))
                counts = tl.where(own == current, tl.max(place), counts)
                current = tl.min(tl.where(inside & (cell > current), cell, CELLS))
    tl.store(lists + own * slots, tl.minimum(counts, slots - 1), mask=counts > 0)


@kernel
def _pool_member_lists(
    members: tl.tensor,
    cells: Size,
    slots: Size,
    features: tl.tensor,
    channels: tl.tensor,
    pooled: tl.tensor,
    winners: tl.tensor,
    CELLS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of (cells, channels) `pooled`: with maxima if there are `winners` to fill, and else with means."""
    cell_block, channel_block = split(program(INDEX), tl.cdiv(channels, CHANNELS))
    cell = cell_block * CELLS + tl.arange(0, CELLS)[:, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    wanted = (cell < cells) & (channel < channels)
    count = tl.load(members + cell * slots, mask=cell < cells, other=0)
    result = tl.zeros((CELLS, CHANNELS), tl.float32)
    winner = tl.full((CELLS, CHANNELS), -1, tl.int32)
    for place in range(tl.max(count)):
        row = tl.load(members + cell * slots + 1 + place, mask=place < count, other=0)
        value = load_f32(features + row.to(INDEX) * channels + channel, wanted & (place < count))
        if winners is None:
            result += value
        else:  # NaN beats everything, and the first of equals wins.
            wins = (place < count) & ((place == 0) | (value > result) | ((value != value) & (result == result)))
            result = tl.where(wins, value, result)
            winner = tl.where(wins, row, winner)
    if winners is None:
        result /= tl.maximum(count, 1).to(tl.float32)
    else:
        tl.store(winners + cell * channels + channel, winner, mask=wanted)
    tl.store(pooled + cell * channels + channel, result, mask=wanted)


@kernel
def _spread_to_members(
    members: tl.tensor,
    cells: Size,
    slots: Size,
    grad: tl.tensor,
    channels: tl.tensor,
    winners: tl.tensor,
    points: Size,
    sums: tl.tensor,
    CELLS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Adds a block of (cells, channels) `grad` to (points, channels) `sums`: at the `winners`, or else in shares."""
    cell_block, channel_block = split(program(INDEX), tl.cdiv(channels, CHANNELS))
    cell = cell_block * CELLS + tl.arange(0, CELLS)[:, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    count = tl.load(members + cell * slots, mask=cell < cells, other=0)
    wanted = (count != 0) & (channel < channels)
    incoming = load_f32(grad + cell * channels + channel, wanted)
    if winners is None:
        share = incoming / count.to(tl.float32)
        listed = tl.minimum(tl.maximum(count, 0), slots - 1).to(INDEX)
        for place in range(tl.max(listed)):
            row = tl.load(members + cell * slots + 1 + place, mask=place < listed, other=-1)
            is_point = wanted & (row >= 0) & (row < points)
            tl.atomic_add(sums + row.to(INDEX) * channels + channel, share, mask=is_point, sem="relaxed")
    else:
        winner = tl.load(winners + cell * channels + channel, mask=wanted, other=-1)
        is_winner = (winner >= 0) & (winner < points)
        tl.atomic_add(sums + winner.to(INDEX) * channels + channel, incoming, mask=is_winner, sem="relaxed")
