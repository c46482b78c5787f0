"""Hard voxelization. One pass through a hash table gives each point its place; then all cores copy them there."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import memory, replay
from driveops.core.data_dependent import InTwoSteps
from driveops.core.plan import SERIAL, streaming_plan
from driveops.core.settings import current_platform
from driveops.cpu import layout
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer, clear, prefetch
from driveops.ops._shared.voxel_grid.cpu import dynamic_voxelize
from driveops.ops._shared.voxel_grid.grid import Convention, check_voxel_memory

_FREE = 2**31 - 1  # A slot of the hash table that holds no voxel. It is above every voxel's number.
_SLOTS_PER_VOXEL = 4  # At least, so that few probes collide.
_LOOK_AHEAD = 48  # What the point so far ahead will need is prefetched.
_OVERHEAD_PER_POINT = 8  # The work of finding its row, beside that of copying it.

# Large odd numbers, whose products spread neighbouring cells over all 64 bits.
_HASH_X = 0x61C8864680B583EB
_HASH_Y = 0x3D4D51C2D82B14B1
_HASH_Z = 0x165667B19E3779F9
_HASH_MIX = 0x2545F4914F6CDD1D


Numbered = tuple[Tensor, Tensor, Tensor]  # From `_number_points`.


def hard_voxelize_by_convention(
    points: Tensor, settings: tuple[Any, ...], convention: Convention, room: Tensor | None
) -> tuple[Tensor, ...]:
    """Given a contiguous `room` of (max_voxels, max_points, F), the voxels are its first rows."""
    numbered = replay.run(_number_points, (points, *settings, *convention))
    voxel_size, point_range, max_points, max_voxels = settings
    return _finish_voxels(numbered, points, voxel_size, point_range, max_points, max_voxels, room)


def _finish_voxels(
    numbered: Numbered, points: Tensor, voxel_size: Any, point_range: Any, max_points: int, _: int, room: Any = None
) -> tuple[Tensor, ...]:
    point_voxels, cells, found = numbered
    return replay.run(_fill_voxels, (points, point_voxels, cells, found.tolist()[0], max_points, room))


def _finish_means(
    numbered: Numbered, points: Tensor, voxel_size: Any, point_range: Any, max_points: int, _: int
) -> tuple[Tensor, ...]:
    point_voxels, cells, found = numbered
    return replay.run(_find_means, (points, point_voxels, cells, found.tolist()[0], max_points))


def _fill_voxels(
    points: Tensor, places: Tensor, cells: Tensor, total: int, max_points: int, room: Tensor | None
) -> tuple[Tensor, ...]:
    """`places` comes as each point's voxel, and is overwritten."""
    count, features = points.shape
    check_voxel_memory(total, max_points, points)
    counts = memory.empty(total + 1, torch.int32).zero_()
    _assign_rows(SERIAL, count, max_points, total, counts, places)
    voxels = points.new_empty((total, max_points, features)) if room is None else room[:total]
    layout.zero(memory.prefer_huge_pages(voxels))
    plan = streaming_plan("point", count, features + _OVERHEAD_PER_POINT, current_platform())
    _copy_out(plan, points.contiguous(), features, places, voxels)
    return voxels, cells[:total].clone(), counts[:total].clone()


def _find_means(points: Tensor, point_voxels: Tensor, cells: Tensor, total: int, max_points: int) -> tuple[Tensor, ...]:
    count, features = points.shape
    sums = memory.empty(total * features, torch.float64)
    counts = memory.empty(total, torch.int32)
    means = memory.prefer_huge_pages(points.new_empty((total, features)))
    plan = streaming_plan("voxel", total, features + _OVERHEAD_PER_POINT, current_platform())
    _average(plan, points, points.stride(), count, features, point_voxels, max_points, sums, counts, means)
    return means, cells[:total].clone(), counts


def _number_points(
    points: Tensor, voxel_size: Any, point_range: Any, max_points: int, max_voxels: int, *convention: int
) -> Numbered:
    """Each point's voxel, which is V or more if it has none; the (V, 3) cells, with spare rows; and V, as (1,)."""
    count = len(points)
    point_cells = memory.empty(3 * count, torch.int32)
    dynamic_voxelize(point_cells, points, voxel_size, point_range, Convention(*convention))
    capacity = min(count, max_voxels)
    slot_bits = max(1, (_SLOTS_PER_VOXEL * capacity).bit_length())
    slots = memory.empty(1 << slot_bits, torch.int32).fill_(_FREE)
    voxel_cells = memory.prefer_huge_pages(points.new_empty((capacity + 1, 3), dtype=torch.int32))
    point_voxels = memory.empty(count, torch.int64)
    found = memory.empty(1, torch.int64)
    _number_voxels(SERIAL, point_cells, count, capacity, slots, slot_bits, voxel_cells, point_voxels, found)
    return point_voxels, voxel_cells, found


hard_voxelize = InTwoSteps(_number_points, _finish_voxels)
voxel_means = InTwoSteps(_number_points, _finish_means)


@inline
def _cell_at(cells: Buffer, row: int) -> tuple[int, int, int]:
    return cells[3 * row], cells[3 * row + 1], cells[3 * row + 2]


@inline
def _wrap(slot: int, slot_bits: int) -> int:
    """Modulo the size of the table."""
    return slot & ((1 << slot_bits) - 1)


@inline
def _hash(cells: Buffer, point: int, slot_bits: int) -> int:
    """The first slot to probe for a point's cell: the top bits of a multiplicative hash. The products wrap."""
    x, y, z = _cell_at(cells, point)
    mixed = x * _HASH_X + y * _HASH_Y + z * _HASH_Z
    mixed = (mixed ^ (mixed >> 29)) * _HASH_MIX
    return _wrap(mixed >> (64 - slot_bits), slot_bits)


@inline
def _has_other_cell(voxel_cells: Buffer, voxel: int, x: int, y: int, z: int) -> bool:
    """By XOR and OR, so that three comparisons cost one branch."""
    voxel_x, voxel_y, voxel_z = _cell_at(voxel_cells, voxel)
    return ((voxel_x ^ x) | (voxel_y ^ y) | (voxel_z ^ z)) != 0


@kernel
def _number_voxels(
    share: Share,
    point_cells: Buffer,
    count: int,
    capacity: int,
    slots: Buffer,
    slot_bits: int,
    voxel_cells: Buffer,
    point_voxels: Buffer,
    found: Buffer,
) -> None:
    """Numbers the distinct rows of (count, 3) `point_cells` as they come, in a hash table with linear probing.

    It fills (count,) `point_voxels`, (capacity + 1, 3) `voxel_cells`, and `found` with the number of voxels. A point
    that is outside the grid, or finds no room, gets the voxel `capacity`.

    Whether a voxel is new cannot be predicted, so no branch asks: each cell is put in the first unused row of
    `voxel_cells`, and a free slot stands for that row. Probing therefore always ends at a match.
    """
    total = 0
    for point in range(count):
        # A point's slot is prefetched first. Halfway to its turn that has arrived, and says which cell to prefetch.
        far_point = min(point + _LOOK_AHEAD, count - 1)
        prefetch(slots, _hash(point_cells, far_point, slot_bits))
        near_point = min(point + _LOOK_AHEAD // 2, count - 1)
        near_voxel = min(slots[_hash(point_cells, near_point, slot_bits)], capacity)
        prefetch(voxel_cells, 3 * near_voxel)

        x, y, z = _cell_at(point_cells, point)
        if x < 0:
            point_voxels[point] = capacity
            continue
        voxel_cells[3 * total] = x
        voxel_cells[3 * total + 1] = y
        voxel_cells[3 * total + 2] = z
        slot = _hash(point_cells, point, slot_bits)
        voxel = min(slots[slot], total)  # _FREE becomes the first unused row.
        while _has_other_cell(voxel_cells, voxel, x, y, z):
            slot = _wrap(slot + 1, slot_bits)
            voxel = min(slots[slot], total)
        point_voxels[point] = voxel
        if total < capacity:
            slots[slot] = voxel
            is_new = voxel == total
            total += is_new
    found[0] = total


@inline
def _minus_one_unless(condition: bool, value: int) -> int:
    """Without a branch: ``condition − 1`` has either no bit set or all of them."""
    return value | (condition - 1)


@kernel
def _assign_rows(share: Share, count: int, max_points: int, total: int, counts: Buffer, places: Buffer) -> None:
    """Turns each point's voxel, in (count,) `places`, into its row of the (total·max_points, F) result, or −1.

    `counts` starts as zeros, and ends as the number of points that each voxel keeps.
    """
    counts[total] = max_points  # One more voxel takes the dropped points, and is full from the start.
    for point in range(count):
        voxel = min(places[point], total)
        has_room = counts[voxel] < max_points
        places[point] = _minus_one_unless(has_room, voxel * max_points + counts[voxel])
        counts[voxel] += has_room


@kernel
def _copy_out(share: Share, points: Buffer, features: int, places: Buffer, voxels: Buffer) -> None:
    """Copies each of (N, F) `points` to the row of (V·max_points, F) `voxels` that `places` names, if any."""
    for point in range(share.start, share.stop):
        upcoming_place = places[min(point + _LOOK_AHEAD, share.stop - 1)]
        prefetch(voxels, max(upcoming_place, 0) * features)
        if places[point] >= 0:
            copy_row(points + point * features, voxels + places[point] * features, features)


@kernel
def _average(
    share: Share,
    points: Buffer,
    strides: tuple[int, int],
    count: int,
    features: int,
    point_voxels: Buffer,
    max_points: int,
    sums: Buffer,
    counts: Buffer,
    means: Buffer,
) -> None:
    """Each core goes through all the points, and adds up those of its own voxels in f64."""
    point_stride, axis_stride = strides
    clear(sums + share.start * features, (share.stop - share.start) * features)
    clear(counts + share.start, share.stop - share.start)
    for point in range(count):
        voxel = point_voxels[point]
        if share.start <= voxel < share.stop and counts[voxel] < max_points:
            counts[voxel] += 1
            for feature in range(features):
                sums[voxel * features + feature] += points[point * point_stride + feature * axis_stride]
    for voxel in range(share.start, share.stop):
        for at in range(voxel * features, (voxel + 1) * features):
            means[at] = sums[at] / counts[voxel]
