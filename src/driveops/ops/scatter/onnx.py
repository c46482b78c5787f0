import torch
from torch import Tensor

from driveops.ops._shared.onnx_rows import group_sorted
from driveops.ops.scatter import reference
from driveops.ops.scatter.axes import EXTREMES, resized
from driveops.ops.scatter.reference import scatter_softmax as scatter_softmax


def group_cells(cells: Tensor) -> tuple[Tensor, Tensor]:
    return group_sorted(cells, (cells >= 0).all(dim=1))


def reduce_along_axis(
    src: Tensor, groups: Tensor, form: str, dim: int, size: int, reduce: str, finds_winners: bool, from_limit: bool
) -> tuple[Tensor, Tensor]:
    given = _index_of_starts(groups, src.shape[dim]) if form == "starts" else groups
    index = reference.with_spare_group(src, given, "index", dim, size)
    if reduce == "prod":
        ones = src.new_ones(resized(src.shape, dim, size + 1))
        return ones.scatter_reduce(dim, index.expand_as(src), src, "prod").narrow(dim, 0, size), index.new_empty(0)
    if reduce in EXTREMES and src.is_floating_point() and not from_limit:
        index = _only_nan_where_any(src, index.expand_as(src), dim, size)
    values, winners = reference.reduce_along_axis(src, index, "index", dim, size, reduce, finds_winners, from_limit)
    return values.to(src.dtype), winners


def _index_of_starts(starts: Tensor, length: int) -> Tensor:
    """As the reference's, without a search: it counts the starts up to each place."""
    places = starts.long().clamp(0, length)
    marks = places.new_zeros((*starts.shape[:-1], length + 1)).scatter_add(-1, places, torch.ones_like(places))
    return marks.cumsum(-1)[..., :-1] - 1


def _only_nan_where_any(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """A group with a NaN loses its other members, since a runtime's maximum may let one of them win."""
    is_nan = src.isnan()
    nans = index.new_zeros(resized(src.shape, dim, size + 1)).scatter_add(dim, index, is_nan.long())
    return index.where(is_nan | (nans.gather(dim, index) == 0), size)
