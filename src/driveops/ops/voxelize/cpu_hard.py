"""Hard voxelization. One pass through a hash table chains each voxel's points; then all cores copy them out."""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import SERIAL, spread
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, prefetch
from driveops.ops.voxelize.grid import check_voxel_memory

_FREE = -1
_LOOK_AHEAD = 16  # Points
_VOXELS_AT_A_TIME = 64


class Chains(NamedTuple):
    cells: Buffer  # (V, 3)
    counts: Buffer  # (V,)
    last: Buffer  # (V,): a voxel's latest point.
    earlier: Buffer  # (N,): the point before this one in its voxel.


def gather_voxels(points: Tensor, point_cells: Tensor, max_points: int, max_voxels: int) -> tuple[Tensor, ...]:
    count, features = points.shape
    most = min(count, max_voxels)
    slot_bits = max(1, (3 * most).bit_length())
    slots = memory.empty(1 << slot_bits, torch.int32).fill_(_FREE)
    cells, counts = memory.empty(3 * most, torch.int32), memory.empty(most, torch.int32)
    chains = Chains(cells, counts, memory.empty(most, torch.int64), memory.empty(count, torch.int64))  # type: ignore[arg-type]
    found = memory.empty(1, torch.int64)
    _chain(SERIAL, point_cells, count, max_points, most, slots, slot_bits, chains, found)

    total = int(found)
    check_voxel_memory(total, max_points, points)
    voxels = memory.empty(total * max_points * features, points.dtype).view(total, max_points, features)
    plan = spread("voxel", total, max_points * features + 32, settings.current_platform())
    _copy_out(plan, points.contiguous(), features, max_points, chains, voxels)
    return voxels, cells[: 3 * total].view(total, 3).clone(), counts[:total].clone()


@inline
def _slot(cells: Buffer, point: int, bits: int) -> int:
    """The top bits of a sum of large odd multiples, which wraps."""
    x, y, z = cells[3 * point], cells[3 * point + 1], cells[3 * point + 2]
    mixed = x * 0x61C8864680B583EB + y * 0x3D4D51C2D82B14B1 + z * 0x165667B19E3779F9
    return ((mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D) >> (64 - bits) & (1 << bits) - 1


@kernel
def _chain(
    share: Share,
    cells: Buffer,
    count: int,
    max_points: int,
    max_voxels: int,
    slots: Buffer,
    bits: int,
    chains: Chains,
    found: Buffer,
) -> None:
    total, known = 0, chains.cells
    for point in range(count):
        prefetch(slots, _slot(cells, min(point + _LOOK_AHEAD, count - 1), bits))
        likely = slots[_slot(cells, min(point + _LOOK_AHEAD // 2, count - 1), bits)]
        prefetch(known, 3 * likely)
        prefetch(chains.counts, likely)
        x, y, z = cells[3 * point], cells[3 * point + 1], cells[3 * point + 2]
        if x < 0:
            continue
        slot = _slot(cells, point, bits)
        voxel = slots[slot]
        while voxel != _FREE and (known[3 * voxel] ^ x) | (known[3 * voxel + 1] ^ y) | (known[3 * voxel + 2] ^ z):
            slot = slot + 1 & (1 << bits) - 1
            voxel = slots[slot]
        if voxel == _FREE:
            if total < max_voxels:
                known[3 * total], known[3 * total + 1], known[3 * total + 2] = x, y, z
                slots[slot], chains.counts[total], chains.last[total] = total, 1, point
                total += 1
        elif chains.counts[voxel] < max_points:
            chains.earlier[point], chains.last[voxel] = chains.last[voxel], point
            chains.counts[voxel] += 1
    found[0] = total


@kernel
def _copy_out(share: Share, points: Buffer, features: int, max_points: int, chains: Chains, voxels: Buffer) -> None:
    size = max_points * features
    for first in range(share.start, share.stop, _VOXELS_AT_A_TIME):
        stop = min(first + _VOXELS_AT_A_TIME, share.stop)
        for voxel in range(first, stop):
            prefetch(points, chains.last[voxel] * features)
            prefetch(chains.earlier, chains.last[voxel])
        fill_row(voxels + first * size, 0.0, (stop - first) * size)
        for voxel in range(first, stop):
            point = chains.last[voxel]
            for place in range(chains.counts[voxel] - 1, 0, -1):
                copy_row(points + point * features, voxels + (voxel * size + place * features), features)
                point = chains.earlier[point]
            copy_row(points + point * features, voxels + voxel * size, features)
