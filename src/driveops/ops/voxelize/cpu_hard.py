"""Hard voxelization. One pass through a hash table gives each point its place; then all cores copy them there."""

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import SERIAL, streaming_plan
from driveops.cpu import layout
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import copy_row
from driveops.cpu.vector import Buffer, prefetch
from driveops.ops._shared.voxel_grid.cpu import dynamic_voxelize
from driveops.ops._shared.voxel_grid.grid import check_voxel_memory

_FREE = 2**31 - 1
_LOOK_AHEAD = 48  # Points


def hard_voxelize(
    points: Tensor, voxel_size: list[float], point_range: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, ...]:
    cells = memory.empty(3 * len(points), torch.int32)
    dynamic_voxelize(cells, points, voxel_size, point_range)
    return _gather_voxels(points, cells, max_points, max_voxels)


def _gather_voxels(points: Tensor, point_cells: Tensor, max_points: int, max_voxels: int) -> tuple[Tensor, ...]:
    count, features = points.shape
    most = min(count, max_voxels)
    slot_bits = max(1, (4 * most).bit_length())
    slots = memory.empty(1 << slot_bits, torch.int32).fill_(_FREE)
    cells, counts = memory.empty(3 * (most + 1), torch.int32), memory.empty(most + 1, torch.int32).zero_()
    places, found = memory.empty(count, torch.int64), memory.empty(1, torch.int64)
    _number_voxels(SERIAL, point_cells, count, most, slots, slot_bits, cells, places, found)
    _take_turns(SERIAL, count, max_points, most, counts, places)

    total = int(found)
    check_voxel_memory(total, max_points, points)
    voxels = layout.zero(memory.empty(total * max_points * features, points.dtype)).view(total, max_points, features)
    plan = streaming_plan("point", count, features + 8, settings.current_platform())
    _copy_out(plan, points.contiguous(), features, places, voxels)
    return voxels, cells[: 3 * total].view(total, 3).clone(), counts[:total].clone()


@inline
def _slot(cells: Buffer, point: int, bits: int) -> int:
    """The top bits of a sum of large odd multiples, which wraps."""
    x, y, z = cells[3 * point], cells[3 * point + 1], cells[3 * point + 2]
    mixed = x * 0x61C8864680B583EB + y * 0x3D4D51C2D82B14B1 + z * 0x165667B19E3779F9
    return ((mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D) >> (64 - bits) & (1 << bits) - 1


@kernel
def _number_voxels(
    share: Share,
    cells: Buffer,
    count: int,
    most: int,
    slots: Buffer,
    bits: int,
    known: Buffer,
    voxels: Buffer,
    found: Buffer,
) -> None:
    """A point that finds no room gets the voxel `most`.

    Whether a voxel is new cannot be predicted, so no branch asks: each cell is put in the first unused row of `known`,
    and a free slot stands for that row.
    """
    total = 0
    for point in range(count):
        prefetch(slots, _slot(cells, min(point + _LOOK_AHEAD, count - 1), bits))
        prefetch(known, 3 * min(slots[_slot(cells, min(point + _LOOK_AHEAD // 2, count - 1), bits)], most))
        x, y, z = cells[3 * point], cells[3 * point + 1], cells[3 * point + 2]
        if x < 0:
            voxels[point] = most
            continue
        known[3 * total], known[3 * total + 1], known[3 * total + 2] = x, y, z
        slot = _slot(cells, point, bits)
        voxel = min(slots[slot], total)
        while (known[3 * voxel] ^ x) | (known[3 * voxel + 1] ^ y) | (known[3 * voxel + 2] ^ z):
            slot = slot + 1 & (1 << bits) - 1
            voxel = min(slots[slot], total)
        voxels[point] = voxel
        if total < most:
            slots[slot] = voxel
            total += voxel == total
    found[0] = total


@kernel
def _take_turns(share: Share, count: int, max_points: int, most: int, counts: Buffer, places: Buffer) -> None:
    """Turns each point's voxel into its row of the result, or −1."""
    counts[most] = max_points
    for point in range(count):
        voxel = places[point]
        has_room = counts[voxel] < max_points
        places[point] = voxel * max_points + counts[voxel] | has_room - 1
        counts[voxel] += has_room


@kernel
def _copy_out(share: Share, points: Buffer, features: int, places: Buffer, voxels: Buffer) -> None:
    for point in range(share.start, share.stop):
        prefetch(voxels, max(places[min(point + _LOOK_AHEAD, share.stop - 1)], 0) * features)
        if places[point] >= 0:
            copy_row(points + point * features, voxels + places[point] * features, features)
