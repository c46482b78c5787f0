import math

import torch
from torch import Tensor

from driveops.core.tensors import compute_dtype, widest_dtype
from driveops.ops._shared.cells import LARGEST_GRID, to_keys
from driveops.ops._shared.links.reference import list_links
from driveops.ops.scatter.axes import EXTREMES, aligned, resized, start_of_extreme


def group_cells(cells: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows of (N, D) `cells` that have no negative entry, sorted; and which of them each row is, or −1."""
    rows = (cells >= 0).all(dim=1).nonzero()[:, 0]
    kept = cells[rows]
    voxel = torch.full((len(cells),), -1, device=cells.device)
    if len(rows) == 0:
        return kept, voxel
    sizes = [largest + 1 for largest in kept.amax(dim=0).tolist()]
    if math.prod(sizes) <= LARGEST_GRID:  # Sorting rows is many times slower than sorting keys.
        distinct, inverse = to_keys(kept, sizes).unique(return_inverse=True)
    else:
        distinct, inverse = kept.unique(dim=0, return_inverse=True)
    voxel[rows] = inverse
    return kept.new_empty((len(distinct), cells.shape[1])).index_put_((inverse,), kept), voxel


def list_cells(cells: Tensor) -> tuple[Tensor, ...]:
    """As `group_cells`, and then the `order` and `starts` that list each distinct cell's rows."""
    distinct, voxel = group_cells(cells)
    return distinct, voxel, *list_links(voxel, len(distinct))


def reduce_along_axis(
    src: Tensor, groups: Tensor, form: str, dim: int, size: int, reduce: str, finds_winners: bool, from_limit: bool
) -> tuple[Tensor, Tensor]:
    index = with_spare_group(src, groups, form, dim, size)
    no_winners = index.new_empty(0)
    if reduce in EXTREMES:
        winners = _find_winners(src.detach(), index, dim, size, reduce, from_limit)
        padded = torch.cat((src, src.new_zeros(resized(src.shape, dim, 1))), dim)
        values = padded.gather(dim, winners)
        if not finds_winners:
            return values, no_winners
        return values, winners if from_limit else winners.where(winners < src.shape[dim], -1)
    if reduce == "prod" and src.is_floating_point():
        return _multiply_in_pairs(src.to(widest_dtype(src.device)), index, dim, size), no_winners
    values = src.to(compute_dtype(src.dtype) if src.is_floating_point() else torch.int64)
    if reduce == "prod":
        return _scatter(values, index, dim, size, "prod", start=1).narrow(dim, 0, size), no_winners
    sums = _sum(values, index, dim, size)
    if reduce == "mean":
        counts = _sum(torch.ones_like(index), index, dim, size).clamp(min=1)
        sums = sums / counts if src.is_floating_point() else sums // counts
    return sums.narrow(dim, 0, size), no_winners


def scatter_softmax(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    index = with_spare_group(src, index, "index", dim, size).expand_as(src)
    is_kept = index < size
    values = src.to(compute_dtype(src.dtype)).where(is_kept, 0)
    largest = _scatter(values.detach(), index, dim, size, "amax", start=-math.inf)
    powers = (values - largest.gather(dim, index)).exp()
    return (powers / _sum(powers, index, dim, size).gather(dim, index)).where(is_kept, 0)


def with_spare_group(src: Tensor, groups: Tensor, form: str, dim: int, size: int) -> Tensor:
    """An int64 index with the rank of `src`, in which all that is to be skipped goes to one more group, `size`."""
    index = index_of_starts(groups, src.shape[dim]) if form == "starts" else groups.long()
    return aligned(index.where((index >= 0) & (index < size), size), src.dim(), dim)


def index_of_starts(starts: Tensor, length: int) -> Tensor:
    """(…, length) segments from (…, S + 1) starts, with −1 before the first and S after the last."""
    places = torch.arange(length, device=starts.device).expand(*starts.shape[:-1], length)
    return torch.searchsorted(starts.contiguous(), places.contiguous(), right=True) - 1


def _sum(values: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    return values.new_zeros(resized(values.shape, dim, size + 1)).scatter_add(dim, index.expand_as(values), values)


def _scatter(values: Tensor, index: Tensor, dim: int, size: int, reduce: str, start: float) -> Tensor:
    starts = values.new_full(resized(values.shape, dim, size + 1), start)
    return starts.scatter_reduce(dim, index.expand_as(values), values, reduce)


def _places(like: Tensor, dim: int) -> Tensor:
    return aligned(torch.arange(like.shape[dim], device=like.device), like.dim(), dim)


def _find_winners(src: Tensor, index: Tensor, dim: int, size: int, reduce: str, from_limit: bool) -> Tensor:
    """The first place of each group's extreme, or the place after the last."""
    length = src.shape[dim]
    start = start_of_extreme(src.dtype, reduce == "max", is_finite=from_limit)
    if from_limit:
        index = index.where(src > start if reduce == "max" else src < start, size)
    best = _scatter(src, index, dim, size, f"a{reduce}", start)
    wins = (src == best.gather(dim, index.expand_as(src))) | src.isnan()
    return _scatter(_places(src, dim).where(wins, length), index, dim, size, "amin", length).narrow(dim, 0, size)


def _multiply_in_pairs(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """Sorts the members together, and multiplies neighbours until each group's first holds its product.

    Nothing is divided, so all derivatives are right at zeros too. Those of torch's own product are not.
    """
    length = src.shape[dim]
    index, order = index.sort(dim=dim, stable=True)
    places = _places(src, dim)
    firsts = _scatter(places.expand_as(index), index, dim, size, "amin", length)
    ranks = places - firsts.gather(dim, index)
    factors = src.gather(dim, order.expand_as(src)).where(index < size, 1)
    for level in range(max(length - 1, 0).bit_length()):
        step = 1 << level
        has_partner = (ranks % (2 * step) == 0) & (ranks.roll(-step, dim) == ranks + step)
        factors = factors * factors.roll(-step, dim).where(has_partner, 1)
    padded = torch.cat((factors, factors.new_ones(resized(src.shape, dim, 1))), dim)
    return padded.gather(dim, firsts.narrow(dim, 0, size).expand(resized(src.shape, dim, size)))
