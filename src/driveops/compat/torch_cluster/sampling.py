"""Thinning a cloud: by furthest point sampling, or on a grid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from driveops.compat.torch_cluster.batches import as_points, count_points
from driveops.core import checks
from driveops.ops._shared.graph_break import outside_graphs
from driveops.ops.points import any_dimension
from driveops.ops.points.library_sampling import IN_RUNS, as_runs


@outside_graphs
def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | Sequence[int] | None = None,
) -> Tensor:
    points = as_points("src", src)
    first = 0
    if ptr is None:
        (counts,) = count_points(batch_size, batch=(points, batch))
    else:
        first, stop, counts = _read_ptr(ptr, points)
        points = points[first:stop]
    wanted = (counts.float() * _as_ratio(ratio, src, len(counts))).ceil_()
    sample_counts = wanted.tolist()
    if not all(0 <= each <= checks.LARGEST_INT for each in sample_counts):
        raise ValueError(f"ratio must be from 0 to 1, got {ratio}")
    if not any(sample_counts):
        return counts.new_empty(0)

    rows = _from_random_starts(counts, len(points)) if random_start else None
    if rows is not None:
        points = points[rows]
    if points.shape[1] > 3:
        taken = as_runs(any_dimension.furthest_sample(points, counts, int(max(sample_counts))), counts, wanted)
    else:
        taken = IN_RUNS.call(points, counts, wanted.long(), int(sum(sample_counts)))
    if rows is not None:
        taken = rows[taken]
    return taken + first if first else taken


def grid_cluster(pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None) -> Tensor:
    checks.tensors(pos=pos, size=size)
    checks.optional_tensors(start=start, end=end)
    checks.same_device("pos", pos, size=size, start=start, end=end)
    if pos.dim() == 0:
        raise ValueError("pos must have shape (N, F), got ()")
    points = pos.detach().reshape(pos.shape[0], math.prod(pos.shape[1:]))
    for name, tensor in (("size", size), ("start", start), ("end", end)):
        if tensor is not None and tensor.numel() != points.shape[1]:
            raise ValueError(f"{name} must hold {points.shape[1]} numbers, as pos does; got {tuple(tensor.shape)}")
    if points.numel() == 0:
        return points.new_zeros(points.shape[0], dtype=torch.int64)
    size = size.flatten()
    start = points.amin(dim=0) if start is None else start.flatten()
    end = points.amax(dim=0) if end is None else end.flatten()
    extents = (end - start) / size
    cells = (points - start) / size
    if not (pos.is_cuda or torch.compiler.is_compiling()):  # Reading a GPU's values would stall its stream.
        _check_cells(cells, extents)
    strides = torch.nn.functional.pad((extents.long() + 1).cumprod(0)[:-1], (1, 0), value=1)
    return (cells.long() * strides).sum(dim=1)


def _check_cells(cells: Tensor, extents: Tensor) -> None:
    reach = cells.abs().amax(dim=0).maximum(extents.abs()).tolist()
    if not math.prod(each // 1 + 1 for each in reach) < 2**63:
        raise ValueError(f"pos and size must be finite and span fewer than 2⁶³ cells, got {reach} along the axes")


def _read_ptr(ptr: Tensor | Sequence[int], points: Tensor) -> tuple[int, int, Tensor]:
    """The row at which the first scan starts, that at which the last one stops, and the (B,) counts."""
    starts = torch.as_tensor(ptr, device=points.device)
    checks.dtype("ptr", starts, checks.INTEGERS)
    checks.rank("ptr", starts, 1, "(B + 1,)")
    rows = starts.tolist() if len(starts) > 1 else [0]
    if rows[0] < 0 or rows[-1] > len(points) or rows != sorted(rows):
        raise ValueError(f"ptr must rise, from 0 to at most {len(points)}; got {rows[:32]}")
    return rows[0], rows[-1], starts.long().diff()


def _as_ratio(ratio: Tensor | float | None, src: Tensor, scans: int) -> Tensor | float:
    """A number is rounded to the points' dtype, which can decide whether a product is whole."""
    if not isinstance(ratio, Tensor):
        number = 0.5 if ratio is None else checks.number("ratio", ratio, minimum=0)
        is_half = src.is_floating_point() and src.itemsize < 4
        return src.new_full((), number) if is_half else number  # The product rounds it to f32.
    if ratio.dim() > 1 or ratio.numel() not in (1, scans):
        raise ValueError(
            f"ratio must be one number or one for each of {scans} batch elements, got {tuple(ratio.shape)}"
        )
    return ratio.detach().to(src.device)


def _from_random_starts(counts: Tensor, total: int) -> Tensor:
    """(total,): each scan's rows, from a random one of them on and then round again."""
    rows = torch.arange(total, device=counts.device)
    starts = counts.cumsum(0) - counts
    scan = torch.searchsorted(starts, rows, right=True) - 1
    shifts = torch.randint_like(counts, 2**62)
    return starts[scan] + (rows + shifts[scan]) % counts[scan]
