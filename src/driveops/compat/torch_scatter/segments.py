"""Segments, by a sorted index (COO) or by their starts (CSR). They run along the last axis of either."""

import torch
from torch import Tensor

from driveops.compat.torch_scatter import groups
from driveops.compat.torch_scatter.groups import Groups
from driveops.core import checks, symbols
from driveops.ops._shared.into import is_plain_cpu_call
from driveops.ops.scatter.axes import aligned
from driveops.ops.scatter.op import reduce_groups
from driveops.ops.scatter.operators import validate_groups
from driveops.ops.scatter.reference import index_of_starts

_REDUCTIONS = ("sum", "add", "mean", "min", "max")


def segment_sum_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    return groups.total(src, _of_sorted(src, index, out, dim_size), out)


def segment_mean_coo(src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None) -> Tensor:
    return groups.mean(src, _of_sorted(src, index, out, dim_size), out, rounding="trunc")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return groups.extremes(src, _of_sorted(src, index, out, dim_size), out, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return groups.extremes(src, _of_sorted(src, index, out, dim_size), out, "max")


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    checks.one_of("reduce", reduce, _REDUCTIONS)
    if reduce in ("min", "max"):
        return groups.extremes(src, _of_sorted(src, index, out, dim_size), out, reduce, finds_winners=False)[0]
    return (segment_mean_coo if reduce == "mean" else segment_sum_coo)(src, index, out, dim_size)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    dim = _last_axis(src, "index", index)
    checks.index_within("index", index, src.shape[dim])
    return groups.overwritten(out, groups.gather(src, index, dim))


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return groups.overwritten(out, groups.reduce(src, _of_starts(src, indptr), "sum"))


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return groups.overwritten(out, groups.mean(src, _of_starts(src, indptr), None, rounding="trunc"))


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return _extremes_csr(src, indptr, out, "min")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    return _extremes_csr(src, indptr, out, "max")


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    checks.one_of("reduce", reduce, _REDUCTIONS)
    if reduce in ("min", "max"):
        return _extremes_csr(src, indptr, out, reduce, finds_winners=False)[0]
    return (segment_mean_csr if reduce == "mean" else segment_sum_csr)(src, indptr, out)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """What lies outside the segments is 0, or stays as it is in `out`."""
    _, form, dim, size = _of_starts(src, indptr)
    checks.shape("src", src, (*src.shape[:dim], size, *src.shape[dim + 1 :]), "with a row for each segment")
    if out is None:
        length = checks.integer("the last of indptr", indptr.max() if size and indptr.numel() else 0, minimum=0)
        checks.fits_memory("the last of indptr", length * (8 + src.nbytes // max(size, 1)))
        out = src.new_zeros((*src.shape[:dim], length, *src.shape[dim + 1 :]))
    checks.tensors(out=out)
    checks.rank("out", out, src.dim(), "of src, but for its size along the segments")
    groups.check_out(out, src, dim, out.shape[dim])
    if size == 0:
        return out
    validate_groups(out, indptr, form, dim, size)
    index = index_of_starts(indptr, out.shape[dim])
    nearest = index.clamp(0, size - 1)
    return groups.overwritten(
        out, groups.gather(src, nearest, dim).where(aligned(index == nearest, src.dim(), dim), out)
    )


def _last_axis(src: Tensor, name: str, tensor: Tensor) -> int:
    checks.tensors(src=src, **{name: tensor})
    checks.dtype(name, tensor, checks.INTEGERS)
    checks.same_device("src", src, **{name: tensor})
    if not 0 < tensor.dim() <= src.dim():
        raise ValueError(f"{name} must have from 1 to the {src.dim()} axes of src, got {tuple(tensor.shape)}")
    return tensor.dim() - 1


def _of_sorted(src: Tensor, index: Tensor, out: Tensor | None, size: int | None) -> Groups:
    tensor, _, dim, size = groups.of_index(src, index, _last_axis(src, "index", index), out, size)
    return Groups(tensor, "sorted index", dim, size)


def _of_starts(src: Tensor, indptr: Tensor) -> Groups:
    dim = _last_axis(src, "indptr", indptr)
    if symbols.surely(indptr.shape[-1] == 0):
        indptr = indptr.new_zeros((*indptr.shape[:-1], 1))
    return Groups(indptr, "starts", dim, indptr.shape[-1] - 1)


def _extremes_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None, reduction: str, finds_winners: bool = True
) -> tuple[Tensor, Tensor]:
    """Unlike a scatter's group, a segment in which no member beats the limit keeps the limit."""
    segments = _of_starts(src, indptr)
    if is_plain_cpu_call(src, indptr) and src.is_floating_point() and not finds_winners:
        values, winners = reduce_groups(src, *segments, reduction)
        if _are_within_limits(values):  # Then there was no NaN, and every segment that has a member has a winner.
            return groups.overwritten(out, values), winners
    values, winners = groups.extremes(src, segments, None, reduction)
    is_empty = groups.count(src, segments) == 0
    unbeaten = src.new_full((), groups.limit(src.dtype, reduction)).masked_fill(is_empty, 0)
    return groups.overwritten(out, values.where(winners < src.shape[segments.dim], unbeaten)), winners


def _are_within_limits(values: Tensor) -> bool:
    largest = torch.finfo(values.dtype).max
    return values.numel() > 0 and all(abs(float(each)) < largest for each in values.detach().aminmax())


segment_add_coo = segment_sum_coo
segment_add_csr = segment_sum_csr
