"""Hard voxels by one stable sort of the points' keys. The host waits once, to learn how many there are.

After the sort a voxel is a run of equal keys, with its points in their order. Counting the runs' first points along
the scan then numbers the voxels as the CPU does.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, load_f32, program, split
from driveops.ops._shared.voxel_grid.gpu import find_cells
from driveops.ops._shared.voxel_grid.gpu_plan import dynamic_voxelize as plan_points
from driveops.ops._shared.voxel_grid.grid import check_voxel_memory, make_grid
from driveops.ops.voxelize import gpu_plan, reference


def hard_voxelize(
    points: Tensor, voxel_size: list[float], point_range: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, ...]:
    found = _find_voxels(points, voxel_size, point_range, max_points, max_voxels)
    if found is None:
        return reference.hard_voxelize(points, voxel_size, point_range, max_points, max_voxels)
    cells, order, starts, counts = found
    total, features = len(cells), points.shape[1]
    check_voxel_memory(total, max_points, points)
    voxels = points.new_empty((total, max_points, features))
    slots = total * max_points
    plan = gpu_plan.for_slots(slots, features)
    _fill_slots(plan, points, *points.stride(), features, order, starts, counts, slots, max_points, voxels)
    return voxels, cells, counts


def voxel_means(points: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    found = _find_voxels(points, *settings)
    if found is None:
        return reference.voxel_means(points, *settings)
    cells, order, starts, counts = found
    total, features = len(cells), points.shape[1]
    means = points.new_empty((total, features))
    _average(
        gpu_plan.for_slots(total, features), points, *points.stride(), features, order, starts, counts, total, means
    )
    return means, cells, counts


def _find_voxels(
    points: Tensor, voxel_size: list[float], point_range: list[float], max_points: int, max_voxels: int
) -> tuple[Tensor, ...] | None:
    """The cells; the points' order; and where each voxel's run starts in it, and how many it keeps.

    None if there are no points, or too many cells to number.
    """
    low, voxel, sizes = make_grid(tuple(voxel_size), tuple(point_range))
    count = len(points)
    dtype = gpu_plan.key_dtype(sizes)
    if dtype is None or count == 0:
        return None
    plan = plan_points(platform_of(points.device), points)
    scan = (points, *points.stride())
    outside = math.prod(sizes)
    plane = sizes[:2]

    keys = points.new_empty(count, dtype=dtype)
    _make_keys(plan, *scan, count, low, voxel, tuple(map(float, sizes)), *plane, outside, keys)
    keys, order = keys.sort(stable=True)
    is_first = points.new_empty(count, dtype=torch.int32)
    _mark_first_points(plan, keys, order, count, outside, is_first)
    seen = is_first.cumsum(dim=0, dtype=torch.int32)

    total = min(int(seen[-1]), max_voxels)
    cells = seen.new_empty((total, 3))
    counts = seen.new_empty(total)
    starts = seen.new_empty(total)
    most = min(max_points, count)
    _describe_voxels(
        plan, keys, order, seen, count, outside, *plane, total, most, most.bit_length(), starts, cells, counts
    )
    return cells, order, starts, counts


@kernel
def _make_keys(
    points: tl.tensor,
    point_stride: Size,
    axis_stride: Size,
    count: Size,
    low: tl.tuple,
    voxel: tl.tuple,
    limit: tl.tuple,
    width: Size,
    depth: Size,
    outside: Size,
    keys: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Numbers the cells of a block of points, in a grid with `width` cells along x and `depth` along y."""
    point = program(INDEX) * POINTS + tl.arange(0, POINTS)
    x, y, z = find_cells(points + point * point_stride, axis_stride, point < count, low, voxel, limit)
    key = (z.to(keys.dtype.element_ty) * depth + y) * width + x
    tl.store(keys + point, tl.where(x < 0, outside, key), mask=point < count)


@kernel
def _mark_first_points(
    keys: tl.tensor,
    order: tl.tensor,
    count: Size,
    outside: Size,
    is_first: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each position of the sorted `keys` tells its point whether it is the first of a voxel."""
    position = program(INDEX) * POINTS + tl.arange(0, POINTS)
    _, begins = _read_run(keys, position, count, outside)
    point = tl.load(order + position, mask=position < count, other=0)
    tl.store(is_first + point, begins.to(tl.int32), mask=position < count)


@kernel
def _describe_voxels(
    keys: tl.tensor,
    order: tl.tensor,
    seen: tl.tensor,
    count: Size,
    outside: Size,
    width: Size,
    depth: Size,
    total: Size,
    most: Size,
    most_bits: Size,
    starts: tl.tensor,
    cells: tl.tensor,
    counts: tl.tensor,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The first position of each of `total` voxels writes itself, the cell, and the number of points up to `most`.

    `seen` has for each point how many voxels have had their first point by then.
    """
    position = program(INDEX) * POINTS + tl.arange(0, POINTS)
    key, begins = _read_run(keys, position, count, outside)
    point = tl.load(order + position, mask=begins, other=0)
    voxel = tl.load(seen + point, mask=begins, other=0).to(INDEX) - 1
    kept = begins & (voxel < total)

    longest = tl.minimum(count - position, most)
    length = tl.zeros_like(position)
    for step in range(most_bits):  # A binary search for the run's end, one bit at a time.
        longer = length + (1 << (most_bits - 1 - step))
        last_key = tl.load(keys + position + longer - 1, mask=kept & (longer <= longest), other=-1)
        length = tl.where(last_key == key, longer, length)

    row, x = split(key, width)
    z, y = split(row, depth)
    tl.store(starts + voxel, position, mask=kept)
    tl.store(counts + voxel, length, mask=kept)
    tl.store(cells + 3 * voxel, x, mask=kept)
    tl.store(cells + 3 * voxel + 1, y, mask=kept)
    tl.store(cells + 3 * voxel + 2, z, mask=kept)


@kernel
def _fill_slots(
    points: tl.tensor,
    point_stride: Size,
    axis_stride: Size,
    features: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    slots: Size,
    max_points: Size,
    voxels: tl.tensor,
    SLOTS: tl.constexpr,
    FEATURES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of `voxels`, seen as (slots, features), with their points or with zeros."""
    slot = program(INDEX) * SLOTS + tl.arange(0, SLOTS)[:, None]
    voxel, place = split(slot, max_points)
    is_taken = place < tl.load(counts + voxel, mask=slot < slots, other=0)
    position = tl.load(starts + voxel, mask=is_taken, other=0) + place
    point = tl.load(order + position, mask=is_taken, other=0).to(INDEX)
    for first in range(0, features, FEATURES):
        feature = first + tl.arange(0, FEATURES).to(INDEX)[None, :]
        at = point * point_stride + feature * axis_stride
        values = tl.load(points + at, mask=is_taken & (feature < features), other=0.0)
        tl.store(voxels + slot * features + feature, values, mask=(slot < slots) & (feature < features))


@kernel
def _average(
    points: tl.tensor,
    point_stride: Size,
    axis_stride: Size,
    features: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    counts: tl.tensor,
    total: Size,
    means: tl.tensor,
    SLOTS: tl.constexpr,
    FEATURES: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of rows of (total, features) `means`. Each voxel adds up its points in their order, in f64."""
    voxel = program(INDEX) * SLOTS + tl.arange(0, SLOTS)[:, None]
    count = tl.load(counts + voxel, mask=voxel < total, other=0)
    start = tl.load(starts + voxel, mask=voxel < total, other=0)
    for first in range(0, features, FEATURES):
        feature = first + tl.arange(0, FEATURES).to(INDEX)[None, :]
        sums = tl.zeros((SLOTS, FEATURES), tl.float64)
        for place in range(tl.max(count)):
            point = tl.load(order + start + place, mask=place < count, other=0).to(INDEX)
            at = point * point_stride + feature * axis_stride
            sums += load_f32(points + at, (place < count) & (feature < features)).to(tl.float64)
        mean = (sums / count.to(tl.float64)).to(tl.float32)
        tl.store(means + voxel * features + feature, mean, mask=(voxel < total) & (feature < features))


@triton.jit
def _read_run(keys: tl.tensor, position: tl.tensor, count: tl.tensor, outside: tl.tensor) -> tl.tuple:
    """The sorted keys at some positions, and whether a voxel's run begins at each."""
    wanted = position < count
    key = tl.load(keys + position, mask=wanted, other=0)
    previous = tl.load(keys + position - 1, mask=wanted & (position > 0), other=-1)
    return key, wanted & (key != previous) & (key != outside)
