"""Reducing rows by an index."""

from typing import Any

from torch import Tensor

import driveops
from driveops.compat.shared.outputs import check_output
from driveops.core import checks
from driveops.ops.scatter import along_axis
from driveops.ops.scatter.max_int32 import scatter_max_int32


def scatter_add(src: Tensor, index: Tensor, out: Tensor | None = None, dim: int = 0, dim_size: Any = None) -> Tensor:
    sums = along_axis.reduce(src, _targets(src, index, out, dim, dim_size), "sum")
    _check_out(out, sums)
    return sums if out is None else _overwrite(out, out.detach() + sums)


def scatter_mean(src: Tensor, index: Tensor, out: Tensor | None = None, dim: int = 0, dim_size: Any = None) -> Tensor:
    """`out` joins the sum, but not the count."""
    targets = _targets(src, index, out, dim, dim_size)
    means = along_axis.reduce(src, targets, "mean")
    _check_out(out, means)
    if out is None:
        return means
    counts = along_axis.count(src, targets).clamp(min=1)
    return _overwrite(out, out.detach() / counts + means)


def scatter_max(updates: Tensor, indices: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Where no row wins, the argmax is their number."""
    if out is None:
        return scatter_max_int32(updates, indices.flatten())
    values, winners = driveops.scatter_max(updates, indices.flatten(), len(out))
    _check_out(out, values)
    wins = (winners >= 0) & ~(values < out)
    return _overwrite(out, values.where(wins, out.detach())), winners.where(wins, len(updates)).int()


def graph_softmax(src: Tensor, index: Tensor) -> Tensor:
    """The index may be any integer."""
    distinct, group = index.long().unique(return_inverse=True)
    return driveops.scatter_softmax(src, group, len(distinct))


def _check_out(out: Tensor | None, values: Tensor) -> None:
    if out is not None:
        check_output("out", out.detach(), tuple(values.shape), values.dtype)


def _overwrite(out: Tensor, values: Tensor) -> Tensor:
    """An earlier result may come back as `out`, and gets no gradient."""
    return (out.detach() if out.requires_grad else out).copy_(values)


def _targets(src: Tensor, index: Tensor, out: Tensor | None, dim: int, size: Any) -> along_axis.Targets:
    """An index of one axis lies along `dim`. A negative `dim` counts from the last axis of `index`, not of `src`."""
    checks.dtype("index", index, checks.INTEGERS)
    dim = int(dim)
    if index.dim() == 1 and 0 < dim < src.dim():
        index = index.view(*[1] * dim, -1)
    if not -index.dim() <= dim < index.dim() <= src.dim():
        raise ValueError(
            f"dim must be an axis of index, which has at most those of src; got {dim} and {tuple(index.shape)}"
        )
    dim %= index.dim()
    while index.dim() > dim + 1 and index.shape[-1] == 1:
        index = index.squeeze(-1)
    if out is not None:
        checks.rank("out", out, src.dim(), "of src, but for its size along dim")
        size = out.shape[dim]
    return along_axis.find_targets(src, index, dim, None if size is None else int(size))
