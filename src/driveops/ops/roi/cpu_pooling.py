"""RoI-aware pooling in one pass, for calls that need no graph. A core lists a box's members, and pools them at once.

The results have the bits that `scatter_reduce` gives, through which a call with a gradient goes.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import larger
from driveops.cpu.vector import Buffer, Vector, clear, lanes, load, store
from driveops.ops.roi import plan as cpu_plan
from driveops.ops.roi.cpu import Grid, Scene, describe_grid, describe_scene, find_members, tabulate

_BLOCK = 64  # Members that are summed before they join the total.


class Features(NamedTuple):
    values: Any  # (B·N, C), whose rows need not follow one another.
    row_stride: int
    channels: int
    takes_mean: int  # Or else the maximum.


class Members(NamedTuple):
    """One core's scratch, for the members of one box."""

    rows: Any
    cells: Any
    by_cell: Any  # The rows again, cell after cell.


def pool(
    output: Tensor, points: Tensor, features: Tensor, boxes: Tensor, hulls: Tensor | None, max_points: int, reduce: str
) -> None:
    """Fills (…, M, X, Y, Z, C) `output`. The channels of `features` must lie side by side."""
    plan = cpu_plan.roi_members(settings.current_platform(), points, boxes)
    scene = describe_scene(points, boxes, *tabulate(points, boxes, hulls))
    grid = describe_grid(scene, output.shape[-4:-1], max_points, boxes, hulls)
    _pool(plan, scene, grid, describe_features(features.flatten(0, -2), reduce), output, scratch_for_members(scene))


def describe_features(features: Tensor, reduce: str) -> Features:
    return Features(features, features.stride(0), features.shape[1], reduce == "mean")


def scratch_for_members(scene: Scene) -> Members:
    each = Scratch(scene.points, torch.int64)
    return Members(rows=each, cells=each, by_cell=each)


@kernel
def _pool(share: Share, scene: Scene, grid: Grid, features: Features, output: Buffer, members: Members) -> None:
    channels = features.channels
    for box in range(share.start, share.stop):
        sort_by_cell(scene, grid, box, members)
        pooled = output + box * grid.cells * channels
        clear(pooled, grid.cells * channels)
        start = 0
        for cell in range(grid.cells):
            stop = grid.counts[cell]
            if start < stop:
                pool_cell(features, members.by_cell + start, stop - start, pooled + cell * channels)
            start = stop


@inline
def sort_by_cell(scene: Scene, grid: Grid, box: int, members: Members) -> None:
    """Fills `members.by_cell`, and leaves in `grid.counts` where each cell's rows stop."""
    count = find_members(scene, grid, box, True, members.rows, members.cells)
    cursors = grid.counts
    start = 0
    for cell in range(grid.cells):
        in_cell = cursors[cell]
        cursors[cell] = start
        start += in_cell
    for member in range(count):
        cell = members.cells[member] - box * grid.cells
        members.by_cell[cursors[cell]] = members.rows[member]
        cursors[cell] += 1


@inline
def load_row(features: Features, row: int, channel: int) -> Vector:
    return load(features.values, row * features.row_stride + channel, features.channels - channel)


@inline
def pool_cell(features: Features, rows: Buffer, count: int, pooled: Buffer) -> None:
    """Fills (C,) `pooled` from at least one row."""
    for channel in range(0, features.channels, lanes(pooled)):
        if features.takes_mean:
            result = _sum(features, rows, min(_BLOCK, count), channel)
            for first in range(_BLOCK, count, _BLOCK):
                result += _sum(features, rows + first, min(_BLOCK, count - first), channel)
            result = result / count
        else:
            result = load_row(features, rows[0], channel)
            for place in range(1, count):
                result = larger(result, load_row(features, rows[place], channel))
        store(pooled, channel, result, features.channels - channel)


@inline
def _sum(features: Features, rows: Buffer, count: int, channel: int) -> Vector:
    total = load_row(features, rows[0], channel)
    for place in range(1, count):
        total += load_row(features, rows[place], channel)
    return total
