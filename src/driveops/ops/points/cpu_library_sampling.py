"""Furthest point sampling by other libraries' rules, as `library_sampling` defines them.

Sampling starts with a copy of the coordinates anyway. For the ties of mmcv's CUDA kernel that copy lists each scan in
the order of preference, and a point's place there is its rank.
"""

import itertools
import math

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.constants import Constants
from driveops.core.plan import MOST_LANES, round_up, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, cast, count_bits, flag_bits, lanes, load
from driveops.ops._shared.scans import plan_scans
from driveops.ops.points.cpu_sampling import first_at, forget_samples, lower_by_row, sample_cloud
from driveops.ops.points.cpu_tree import (
    Cloud,
    PointRows,
    copy_point,
    empty_cloud,
    is_finite,
    make_cloud,
    point_at,
    point_rows,
)
from driveops.ops.points.library_sampling import PADDING, THREAD_BITS


def furthest_sample_with_tree_ties(output: Tensor, source: Tensor, samples: int, by_distance: bool) -> None:
    batch, count = source.shape[:2]
    if output.numel() == 0 or count == 0:
        output.zero_()
    elif by_distance:
        plan = plan_scans(batch, batch * count, settings.current_platform())
        nearest = Scratch(round_up(count, MOST_LANES), compute_dtype(source.dtype))
        _sample_rows(plan, source.contiguous(), count, samples, output, nearest, Scratch(count, torch.int64))
    else:
        _sample_by_preference(output, source, None, [samples] * batch, padding=0.0)


def furthest_sample_past_padding(output: Tensor, points: Tensor, samples: int) -> None:
    if output.numel():
        _sample_by_preference(output, points, None, [samples] * len(points), PADDING)


def furthest_sample_of_stack(output: Tensor, points: Tensor, counts: Tensor, sample_counts: Tensor, total: int) -> None:
    if total:
        _sample_by_preference(output, points, counts, sample_counts.tolist(), padding=0.0)


def furthest_sample_in_runs(output: Tensor, points: Tensor, counts: Tensor, sample_counts: Tensor, total: int) -> None:
    if total:
        cloud = make_cloud(points, counts)
        sample_cloud(cloud, _bounds_of(sample_counts.tolist()), output, is_stacked=True, for_none=0)


def _bounds_of(counts: list[int]) -> Constants:
    return Constants("q", itertools.accumulate(counts, initial=0))


def _sample_by_preference(
    output: Tensor, points: Tensor, counts: Tensor | None, sample_counts: list[int], padding: float
) -> None:
    """`padding` is the squared distance from the origin within which only a scan's first sample may lie."""
    scans = len(sample_counts)
    sample_bounds = _bounds_of(sample_counts)
    cloud = empty_cloud(points, counts)
    order = memory.empty(cloud.total, torch.int32)
    ranks = memory.empty(output.numel(), torch.int64)
    is_stacked = counts is not None
    platform = settings.current_platform()
    _copy_by_preference(plan_scans(scans, cloud.total, platform), point_rows(points), padding, cloud, order)
    sample_cloud(cloud, sample_bounds, ranks, is_stacked=False, for_none=-1)
    plan = streaming_plan("scan", scans, output.numel() // scans, platform)
    _look_up(plan, cloud, order, padding, sample_bounds, ranks, is_stacked, output)


@kernel
def _copy_by_preference(share: Share, rows: PointRows, padding: float, cloud: Cloud, order: Buffer) -> None:
    """Fills the cloud, and (total,) `order` with the index that each of its points had within its scan."""
    for scan in range(share.start, share.stop):
        first = cloud.bounds[scan]
        stop = cloud.bounds[scan + 1]
        _list_by_preference(stop - first, order + first)
        for row in range(first, stop):
            copy_point(rows, first + order[row], cloud, row)
            if padding > 0 and row > first and _is_padding(cloud, row, padding):
                cloud.xyz[row] = math.nan


@kernel
def _look_up(
    share: Share,
    cloud: Cloud,
    order: Buffer,
    padding: float,
    sample_bounds: Buffer,
    ranks: Buffer,
    is_stacked: int,
    output: Buffer,
) -> None:
    """From the samples' ranks to their indices. A scan that has none gives its first point."""
    for scan in range(share.start, share.stop):
        first = cloud.bounds[scan]
        offset = first if is_stacked else 0
        repeated = _rank_to_repeat(cloud, scan, padding)
        for sample in range(sample_bounds[scan], sample_bounds[scan + 1]):
            rank = ranks[sample]
            if rank == 0 and sample > sample_bounds[scan]:
                rank = repeated
            output[sample] = offset + (order[first + rank] if rank >= 0 else 0)


@inline
def _rank_to_repeat(cloud: Cloud, scan: int, padding: float) -> int:
    """Once all points are taken the first repeats, or if that is padding, the first that is not."""
    first = cloud.bounds[scan]
    for row in range(first, cloud.bounds[scan + 1]):
        if is_finite(point_at(cloud, row)) and not _is_padding(cloud, row, padding):
            return row - first
    return 0


@inline
def _is_padding(cloud: Cloud, row: int, padding: float) -> bool:
    x, y, z = point_at(cloud, row)
    return x * x + y * y + z * z < cast(cloud.xyz, padding)


@kernel
def _sample_rows(
    share: Share, distances: Buffer, count: int, samples: int, output: Buffer, nearest: Buffer, order: Buffer
) -> None:
    """From (B, count, count) distances. `nearest` has room for whole vectors."""
    _list_by_preference(count, order)
    for scan in range(share.start, share.stop):
        forget_samples(nearest, count)
        last = 0
        for sample in range(samples):
            output[scan * samples + sample] = last
            largest = lower_by_row(nearest, distances + (scan * count + last) * count, count)
            last = _preferred_at(largest, nearest, count, order)


@inline
def _preferred_at(distance: float, nearest: Buffer, count: int, order: Buffer) -> int:
    """The first point in the `order` that has this distance; there is one."""
    equals = 0
    for i in range(0, count, lanes(nearest)):
        equals += count_bits(flag_bits(load(nearest, i, count - i, math.nan) == distance))
    if equals == 1:
        return first_at(distance, nearest)
    rank = 0
    while nearest[order[rank]] != distance:
        rank += 1
    return order[rank]


@inline
def _list_by_preference(count: int, order: Buffer) -> None:
    """Thread by thread, in the order of their numbers' bits read backwards."""
    bits = 0
    while bits < THREAD_BITS and 2 << bits <= count:
        bits += 1
    rank = 0
    for number in range(1 << bits):
        thread = 0
        for bit in range(bits):
            thread = 2 * thread + ((number >> bit) & 1)
        for index in range(thread, count, 1 << bits):
            order[rank] = index
            rank += 1
