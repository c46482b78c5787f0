"""Furthest point sampling with other libraries' rounding and ties, on which a trained model may depend.

Each operator gives a scan's first point for none, and all but `IN_RUNS` give int32 indices.
"""

import functools
import itertools
import math
from array import array

import torch
from torch import Tensor

from driveops.core import checks
from driveops.core.backends import Backends
from driveops.core.operator import Operator
from driveops.core.tensors import compute_dtype
from driveops.ops._shared import scans
from driveops.ops.points import sampling

THREAD_BITS = 10  # mmcv's kernel has up to 1024 threads.
PADDING = 1e-3  # The squared distance from the origin within which pointnet2 takes a point for padding.


def _in_half(points: Tensor, samples: int) -> Tensor:
    """Of (B, N, 3) f16 points, with each difference, square and sum rounded to f16.

    So all distances from 256 on are infinite and tie, and ties go to the lowest index.
    """
    batch, count = points.shape[:2]
    xyz = points.detach()[..., :3].movedim(2, 0).contiguous()
    scan = torch.arange(batch, device=points.device)
    taken = points.new_zeros((batch, samples), dtype=torch.int64)
    nearest = points.new_full((batch, count), math.inf)
    for step in range(1, min(samples, count)):  # Once every point is taken, the first repeats.
        differences = xyz - xyz[:, scan, taken[:, step - 1], None]
        x, y, z = differences * differences
        nearest = torch.fmin(nearest, x + y + z)
        taken[:, step] = nearest.argmax(dim=1)
    return taken.int()


def _with_tree_ties(source: Tensor, samples: int, by_distance: bool) -> Tensor:
    """Of (B, N, 3) points or (B, N, N) distances, with the ties of mmcv's CUDA kernel.

    Point i belongs to thread i mod T, which keeps the first of its equals. The threads then meet in a tree, whose last
    round prefers an even thread, the round before that one whose second bit is 0, and so on. Our own sampling takes
    the lowest index, so it gets the points in that order of preference.
    """
    order = _by_preference(source.shape[1], source.device)
    rows = source.detach().index_select(1, order)
    if by_distance:
        taken = sampling.furthest_sample_by_distance(rows.gather(2, order.expand_as(rows)), samples)
    else:
        taken = sampling.furthest_point_sample(rows, samples)
    taken = taken.clamp(min=0)
    return (order[taken] if len(order) else taken).int()


def _past_padding(points: Tensor, samples: int) -> Tensor:
    """As `_with_tree_ties`. It starts at index 0 wherever that lies, and from then on passes over the padding."""
    x, y, z = points.detach().to(compute_dtype(points.dtype)).square().unbind(2)
    is_padding = x + y + z < PADDING  # In f32 the bound is rounded up, so this is the compiled kernel's ≤.
    candidates = points.detach().masked_fill(is_padding[..., None], math.nan)
    taken = WITH_TREE_TIES.call(torch.cat((points.detach()[:, :1], candidates[:, 1:]), dim=1), samples, False)
    repeated = WITH_TREE_TIES.call(candidates, 1, False)  # Once all are taken, this one is again and again.
    later = taken[:, 1:]
    torch.where(later > 0, later, repeated, out=later)
    return taken


def _of_stack(points: Tensor, counts: Tensor, sample_counts: Tensor, total: int) -> Tensor:
    """As `_with_tree_ties`, of stacked (N, 3) points with a number of samples for each scan: (total,) rows in all.

    On a GPU the counts may not add up, and what is then left over is 0.
    """
    taken = points.new_zeros(total, dtype=torch.int32)
    point_spans = itertools.pairwise(scans.bounds(points, counts).tolist())
    sample_spans = itertools.pairwise(scans.bounds(taken, sample_counts).tolist())
    for (start, stop), (first, end) in zip(point_spans, sample_spans, strict=True):
        taken[first:end] = start + _with_tree_ties(points[None, start:stop], end - first, by_distance=False)[0]
    return taken


def _in_runs(points: Tensor, counts: Tensor, sample_counts: Tensor, total: int) -> Tensor:
    """As `_of_stack`, with ties that go to the lowest index."""
    taken = sampling.furthest_point_sample(points, max(sample_counts.tolist(), default=0), counts=counts)
    runs = as_runs(taken, counts, sample_counts)[:total]
    return torch.nn.functional.pad(runs, (0, total - len(runs)))


def as_runs(taken: Tensor, counts: Tensor, sample_counts: Tensor) -> Tensor:
    """Each scan's own number of its (B, samples) rows of the stack, with its first row for −1."""
    firsts = counts.cumsum(0) - counts
    is_wanted = torch.arange(taken.shape[1], device=taken.device) < sample_counts[:, None]
    return taken.maximum(firsts[:, None])[is_wanted]


def _by_preference(count: int, device: torch.device) -> Tensor:
    """(count,) indices. Index 0 stays first, and so is still the first sample."""
    bits = min(int(math.log2(max(count, 1))), THREAD_BITS)
    threads = torch.frombuffer(_with_reversed_bits(bits), dtype=torch.int64).to(device)
    index = threads[:, None] + torch.arange(0, count, 1 << bits, device=device)
    return index.flatten() if index.numel() == count else index[index < count]


@functools.cache
def _with_reversed_bits(bits: int) -> "array[int]":
    """Each number of so many bits, read backwards."""
    return array("q", [int(f"{number:0{bits}b}"[::-1], 2) for number in range(1 << bits)])


def _infer_in_half(points: Tensor, samples: int) -> Tensor:
    checks.rank("points", points, 3, "(B, N, 3)")
    checks.shape("points", points[..., :3], (*points.shape[:2], 3), "(B, N, 3)")
    checks.dtype("points", points, (torch.float16,))
    return _infer_with_tree_ties(points, samples, by_distance=False)


def _infer_with_tree_ties(source: Tensor, samples: int, by_distance: bool) -> Tensor:
    checks.rank("source", source, 3, "(B, N, 3) or (B, N, N)")
    if by_distance:
        taken = sampling.FROM_DISTANCES.infer(source, samples)
    else:
        taken = sampling.FROM_POINTS.infer(source, samples, None)
    return torch.empty_like(taken, dtype=torch.int32)


def _infer_past_padding(points: Tensor, samples: int) -> Tensor:
    checks.rank("xyz", points, 3, "(B, N, 3)")
    checks.shape("xyz", points, (*points.shape[:2], 3), "(B, N, 3)")
    checks.dtype("xyz", points, checks.FLOATS)
    return _infer_with_tree_ties(points, samples, by_distance=False)


def _infer_runs(points: Tensor, counts: Tensor, sample_counts: Tensor, total: int, dtype: torch.dtype) -> Tensor:
    scans.check_cloud("points", points, "counts", counts)
    checks.shape("sample_counts", sample_counts, tuple(counts.shape), "(B,)")
    checks.dtype("sample_counts", sample_counts, checks.INTEGERS)
    checks.same_device("points", points, sample_counts=sample_counts)
    checks.size("total", total)
    checks.fits_memory("total", 8 * total)
    return points.new_empty(total, dtype=dtype)


def _validate_stack(points: Tensor, counts: Tensor, sample_counts: Tensor, total: int) -> None:
    scans.validate_counts("counts", points, counts)
    scans.validate_counts("sample_counts", points.new_empty((total, 0)), sample_counts)


IN_HALF = Operator(
    "furthest_point_sample_in_half(Tensor points, SymInt samples) -> Tensor",
    backends=Backends(__package__, gpu="gpu_sampling"),
    infer=_infer_in_half,
    reference=_in_half,
    differentiable=False,
)
WITH_TREE_TIES = Operator(
    "furthest_sample_with_tree_ties(Tensor source, SymInt samples, bool by_distance) -> Tensor",
    backends=Backends(__package__, cpu="cpu_library_sampling", gpu="gpu_sampling"),
    infer=_infer_with_tree_ties,
    reference=_with_tree_ties,
    differentiable=False,
)
PAST_PADDING = Operator(
    "furthest_sample_past_padding(Tensor points, SymInt samples) -> Tensor",
    backends=Backends(__package__, cpu="cpu_library_sampling"),
    infer=_infer_past_padding,
    reference=_past_padding,
    differentiable=False,
)
IN_RUNS = Operator(
    "furthest_sample_in_runs(Tensor points, Tensor counts, Tensor sample_counts, SymInt total) -> Tensor",
    backends=Backends(__package__, cpu="cpu_library_sampling", gpu="gpu_sampling"),
    infer=functools.partial(_infer_runs, dtype=torch.int64),
    reference=_in_runs,
    validate=_validate_stack,
    differentiable=False,
)
OF_STACK = Operator(
    "furthest_sample_of_stack(Tensor points, Tensor counts, Tensor sample_counts, SymInt total) -> Tensor",
    backends=Backends(__package__, cpu="cpu_library_sampling", gpu="gpu_sampling"),
    infer=functools.partial(_infer_runs, dtype=torch.int32),
    reference=_of_stack,
    validate=_validate_stack,
    differentiable=False,
)
