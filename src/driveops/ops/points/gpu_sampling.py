"""Furthest point sampling. Each sample depends on the last, so a scan has one program."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.gpu.kernel import Size, kernel, program
from driveops.ops.points import gpu_plan
from driveops.ops.points.gpu_clouds import bounds_of, bounds_of_both, coordinates, load_points, squared_distances
from driveops.ops.points.library_sampling import THREAD_BITS

_THREAD_BITS = tl.constexpr(THREAD_BITS)
_ROUND_BITS = tl.constexpr(31 - THREAD_BITS)  # The rest of an int32 that is not negative.
_LAST_RANK = tl.constexpr(2**31 - 1)


def furthest_point_sample(output: Tensor, points: Tensor, samples: int, counts: Tensor | None) -> None:
    _run(output, points, counts, by_distance=False, rules="ours")


def furthest_sample_by_distance(output: Tensor, distances: Tensor, samples: int) -> None:
    _run(output, distances, None, by_distance=True, rules="ours")


def furthest_point_sample_in_half(output: Tensor, points: Tensor, samples: int) -> None:
    _run(output, points, None, by_distance=False, rules="half")


def furthest_sample_with_tree_ties(output: Tensor, source: Tensor, samples: int, by_distance: bool) -> None:
    _run(output, source, None, by_distance, rules="tree ties")


def furthest_sample_of_stack(output: Tensor, points: Tensor, counts: Tensor, sample_counts: Tensor, total: int) -> None:
    _run(output.zero_(), points, counts, by_distance=False, rules="tree ties", sample_counts=sample_counts)


def furthest_sample_in_runs(output: Tensor, points: Tensor, counts: Tensor, sample_counts: Tensor, total: int) -> None:
    _run(output.zero_(), points, counts, by_distance=False, rules="ours", sample_counts=sample_counts)


def _run(
    output: Tensor,
    source: Tensor,
    counts: Tensor | None,
    by_distance: bool,
    rules: str,
    sample_counts: Tensor | None = None,
) -> None:
    samples = output.shape[-1]
    plan = gpu_plan.furthest_point_sample(platform_of(source.device), source, samples, counts)
    xyz = None if by_distance else coordinates(source)
    distances = source.contiguous() if by_distance else None
    total = source.shape[:-1].numel()
    per_scan = source.shape[-2]
    nearest = source.new_empty(total, dtype=torch.float32)
    if sample_counts is None:
        bounds, sample_bounds = bounds_of(source, counts), None
    else:
        bounds, sample_bounds = bounds_of_both(source, counts, output, sample_counts)
    _sample(plan, xyz, distances, bounds, sample_bounds, nearest, output, total, per_scan, samples, RULES=rules)


@kernel
def _sample(
    xyz: tl.tensor,
    distances: tl.tensor,
    bounds: tl.tensor,
    sample_bounds: tl.tensor,
    nearest: tl.tensor,
    output: tl.tensor,
    total: Size,
    per_scan: Size,
    samples: Size,
    RULES: tl.constexpr,
    POINTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills one scan's row of (B, samples) `output`, from `xyz` or from (B, N, N) `distances`.

    With (B + 1,) `sample_bounds`, it fills the scan's run of a flat `output` instead, with its first point for none.

    The state is each point's distance to its nearest sample. That of the scan's first block of points stays in
    registers with their coordinates, and the rest is in (total,) `nearest`. A step is one pass, in which each lane
    keeps the furthest of its own points; only then do the lanes meet.
    """
    scan = program(INDEX)
    lane = tl.arange(0, POINTS)
    first = scan * per_scan
    count = tl.cast(per_scan, INDEX)
    if bounds is not None:
        first = tl.load(bounds + scan).to(INDEX)
        count = tl.load(bounds + scan + 1).to(INDEX) - first
    first_sample = scan * samples
    steps = tl.cast(samples, INDEX)
    if sample_bounds is not None:
        first_sample = tl.load(sample_bounds + scan).to(INDEX)
        steps = tl.load(sample_bounds + scan + 1).to(INDEX) - first_sample
    first_points = _read(xyz, total, first + lane, lane < count)
    first_nearest = _initial_distance(first_points, lane < count, xyz is not None and RULES != "half")
    for start in range(POINTS, count, POINTS):
        row = first + start + lane
        wanted = start + lane < count
        initial = _initial_distance(_read(xyz, total, row, wanted), wanted, xyz is not None and RULES != "half")
        tl.store(nearest + row, initial, mask=wanted)

    lane_rank = _rank(lane.to(INDEX), RULES)
    sample = tl.zeros_like(scan)
    exists = count < 0  # Before the first sample every distance is NaN, which changes nothing.
    for step in range(steps):
        tl.debug_barrier()  # Another thread may have stored what this one loads.
        # The last sample is now the nearest of some points.
        centre = _read(xyz, total, first + sample, exists)
        matrix_row = (first + sample) * count
        distance = _measure(first_points, centre, distances, matrix_row + lane, exists & (lane < count), RULES)
        first_nearest = tl.where(distance < first_nearest, distance, first_nearest)
        furthest = first_nearest
        rank = lane_rank
        for start in range(POINTS, count, POINTS):
            row = first + start + lane
            wanted = start + lane < count
            known = tl.load(nearest + row, mask=wanted, other=float("-inf"))
            points = _read(xyz, total, row, wanted)
            distance = _measure(points, centre, distances, matrix_row + start + lane, exists & wanted, RULES)
            tl.store(nearest + row, distance, mask=wanted & (distance < known))
            known = tl.where(distance < known, distance, known)
            rank = tl.where(known > furthest, lane_rank + _rank(tl.cast(start, INDEX), RULES), rank)
            furthest = tl.maximum(furthest, known)

        # Take the point that is furthest from the samples so far.
        largest = tl.max(furthest)
        sample = _ranked(tl.min(tl.where(furthest == largest, rank, _LAST_RANK)), RULES)
        exists = (count > 0) if xyz is None else (largest >= 0)
        if RULES == "ours" and sample_bounds is None:
            taken = tl.where(exists, sample if bounds is None else first + sample, -1)
        elif RULES == "half":
            taken = tl.where(step < count, sample, 0)
        else:
            taken = tl.where(exists, sample, 0) + (0 if bounds is None else first)
        tl.store(output + first_sample + step, taken)


@triton.jit
def _read(xyz: tl.tensor, total: tl.tensor, row: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """The points in those rows. With a matrix of distances there are none, and what comes back is not used."""
    return (row, row, row) if xyz is None else load_points(xyz, total, row, wanted)


@triton.jit
def _initial_distance(points: tl.tuple, wanted: tl.tensor, ONLY_FINITE: tl.constexpr) -> tl.tensor:
    """+inf for a point that may be taken, and −inf for the others."""
    if ONLY_FINITE:
        for axis in tl.static_range(3):
            wanted &= tl.abs(points[axis]) < float("inf")
    return tl.where(wanted, float("inf"), float("-inf"))


@triton.jit
def _measure(
    points: tl.tuple, centre: tl.tuple, distances: tl.tensor, entry: tl.tensor, wanted: tl.tensor, RULES: tl.constexpr
) -> tl.tensor:
    """From the centre to the points, or else those entries of the matrix. NaN where either is missing."""
    if distances is not None:
        found = tl.where(wanted, tl.load(distances + entry, mask=wanted).to(tl.float32), float("nan"))
    elif RULES == "half":
        found = squared_distances(points, centre, tl.float16)
    else:
        found = squared_distances(points, centre)
    return found


@triton.jit
def _rank(index: tl.tensor, RULES: tl.constexpr) -> tl.tensor:
    """Of equally distant points, the lowest rank is taken. It only moves bits, so a lane's and a block's add up."""
    if RULES == "tree ties":
        index = (_reversed_thread(index) << _ROUND_BITS) | (index >> _THREAD_BITS)
    return index


@triton.jit
def _ranked(rank: tl.tensor, RULES: tl.constexpr) -> tl.tensor:
    """The index that has this rank."""
    if RULES == "tree ties":
        rank = ((rank & (_LAST_RANK >> _THREAD_BITS)) << _THREAD_BITS) | _reversed_thread(rank >> _ROUND_BITS)
    return rank


@triton.jit
def _reversed_thread(index: tl.tensor) -> tl.tensor:
    """Its lowest bits, which name mmcv's thread, in the opposite order."""
    bits = index & 1
    for bit in tl.static_range(1, _THREAD_BITS):
        bits = 2 * bits + ((index >> bit) & 1)
    return bits
