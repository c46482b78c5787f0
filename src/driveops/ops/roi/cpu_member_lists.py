"""The grids of `member_lists`, written in the pass that `cpu_pooling` makes; and their gradient."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, memory, settings
from driveops.core.plan import SERIAL
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import is_maximum, prefetch_row
from driveops.cpu.vector import Buffer, lanes, load, splat_index, store, where
from driveops.ops.roi import plan as cpu_plan
from driveops.ops.roi.cpu import Grid, Scene, describe_grid, describe_scene, tabulate
from driveops.ops.roi.cpu_pooling import (
    Features,
    Members,
    describe_features,
    load_row,
    pool_cell,
    scratch_for_members,
    sort_by_cell,
)

_CELLS_AHEAD = 8  # The rows of the occupied cell so far ahead are prefetched.


class Occupied(NamedTuple):
    """The cells that have members."""

    cells: Any  # (size,), of all R·X·Y·Z.
    size: int
    channels: int
    points: int  # N


def write_lists(
    grids: tuple[Tensor, Tensor, Tensor],
    points: Tensor,
    features: Tensor,
    boxes: Tensor,
    hulls: Tensor | None,
    reduce: str,
) -> None:
    """`member_lists.write`, for contiguous grids of their own dtypes."""
    lists, pooled, argmax = grids
    *sizes, slots = lists.shape[1:]
    plan = cpu_plan.roi_members(settings.current_platform(), points, boxes)
    scene = describe_scene(points, boxes, *tabulate(points, boxes, hulls))
    grid = describe_grid(scene, sizes, slots - 1, boxes, hulls)
    _write_lists(
        plan,
        scene,
        grid,
        describe_features(features.contiguous(), reduce),
        lists,
        pooled,
        argmax,
        scratch_for_members(scene),
    )


def gradient(grad: Tensor, lists: Tensor, argmax: Tensor, points: int, reduce: str) -> Tensor:
    """`member_lists.gradient`, for contiguous grids. Boxes share points, so one core adds all the terms."""
    channels = grad.shape[4]
    cells = lists[..., 0].contiguous().view(-1).nonzero()  # It reads its argument twice, which is quicker if dense.
    occupied = Occupied(cells, len(cells), channels, points)
    sums = layout.zero(memory.empty(points * channels, compute_dtype(grad.dtype)))
    stray = memory.empty(1, torch.int64).fill_(-1)
    if reduce == "max":
        _add_to_winners(SERIAL, occupied, grad, argmax, sums, stray)
    else:
        _add_to_members(SERIAL, occupied, grad, lists, lists.shape[4], sums, stray)
    checks.index_within("argmax" if reduce == "max" else "members", stray, points)
    return sums.view(points, channels)


@kernel
def _write_lists(
    share: Share,
    scene: Scene,
    grid: Grid,
    features: Features,
    lists: Buffer,
    pooled: Buffer,
    argmax: Buffer,
    members: Members,
) -> None:
    """It leaves the empty cells of `lists` and `pooled` alone, and for a mean all of `argmax`."""
    channels = features.channels
    slots = grid.max_points + 1
    for box in range(share.start, share.stop):
        sort_by_cell(scene, grid, box, members)
        first_cell = box * grid.cells
        if not features.takes_mean:
            _fill_with_no_winner(argmax + first_cell * channels, grid.cells * channels, like=pooled)
        start = 0
        for cell in range(first_cell, first_cell + grid.cells):
            rows = members.by_cell + start
            count = grid.counts[cell - first_cell] - start
            start += count
            if count == 0:
                continue
            lists[cell * slots] = count
            for place in range(count):
                lists[cell * slots + 1 + place] = rows[place]
            pool_cell(features, rows, count, pooled + cell * channels)
            if not features.takes_mean:
                _find_winners(features, rows, count, pooled + cell * channels, argmax + cell * channels)


@inline
def _fill_with_no_winner(winners: Buffer, count: int, like: Buffer) -> None:
    for first in range(0, count, lanes(like)):
        store(winners, first, splat_index(like, -1), count - first)


@inline
def _find_winners(features: Features, rows: Buffer, count: int, maxima: Buffer, winners: Buffer) -> None:
    """Fills (C,) `winners` with the first of the rows that has each of the `maxima`."""
    for channel in range(0, features.channels, lanes(maxima)):
        best = load(maxima, channel, features.channels - channel)
        winner = splat_index(maxima, -1)
        for place in range(count - 1, -1, -1):  # Backwards, so that the first of equals is chosen last.
            wins = is_maximum(load_row(features, rows[place], channel), best)
            winner = where(wins, splat_index(maxima, rows[place]), winner)
        store(winners, channel, winner, features.channels - channel)


@kernel
def _add_to_winners(
    share: Share, occupied: Occupied, grad: Buffer, argmax: Buffer, sums: Buffer, stray: Buffer
) -> None:
    """Adds (cells, C) `grad` to (N, C) `sums`. A winner beyond the N points goes into (1,) `stray` instead."""
    channels = occupied.channels
    for entry in range(occupied.size):
        upcoming = _upcoming_cell(occupied, entry) * channels
        prefetch_row(grad + upcoming, channels)
        prefetch_row(argmax + upcoming, channels)
        first = occupied.cells[entry] * channels
        for channel in range(channels):
            winner = argmax[first + channel]
            if winner >= occupied.points:
                stray[0] = winner
            elif winner >= 0:
                sums[winner * channels + channel] += grad[first + channel]


@kernel
def _add_to_members(
    share: Share, occupied: Occupied, grad: Buffer, lists: Buffer, slots: int, sums: Buffer, stray: Buffer
) -> None:
    """As `_add_to_winners`, but a cell's members get equal parts. One that is −1 is skipped."""
    channels = occupied.channels
    for entry in range(occupied.size):
        upcoming = _upcoming_cell(occupied, entry)
        prefetch_row(grad + upcoming * channels, channels)
        prefetch_row(lists + upcoming * slots, 1)
        cell = occupied.cells[entry]
        count = lists[cell * slots]
        for place in range(min(count, slots - 1)):
            row = lists[cell * slots + 1 + place]
            if 0 <= row < occupied.points:
                _add_part(grad + cell * channels, count, sums + row * channels, channels)
            elif row != -1:
                stray[0] = row


@inline
def _upcoming_cell(occupied: Occupied, entry: int) -> int:
    return occupied.cells[min(entry + _CELLS_AHEAD, occupied.size - 1)]


@inline
def _add_part(whole: Buffer, parts: int, total: Buffer, channels: int) -> None:
    for channel in range(0, channels, lanes(total)):
        remaining = channels - channel
        store(total, channel, load(total, channel, remaining) + load(whole, channel, remaining) / parts, remaining)
