"""Chooses among the CPU's kernels for reductions along an axis. They give the same bits for any thread count."""

import math
from typing import Any

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch
from driveops.cpu.row_lists import sort_by_row
from driveops.ops._shared.reduction import cpu as by_row
from driveops.ops._shared.reduction.op import check_memory
from driveops.ops.scatter import cpu_columns, cpu_lists, cpu_spread, cpu_totals, plan, softmax_steps
from driveops.ops.scatter.axes import EXTREMES, REDUCTIONS, Contest, axes_of, compact, resized, start_of_extreme


def reduce_along_axis(
    outputs: tuple[Tensor, Tensor],
    src: Tensor,
    groups: Tensor,
    form: str,
    dim: int,
    size: int,
    reduce: str,
    finds_winners: bool,
    from_limit: bool,
) -> None:
    output, winners = outputs
    if output.numel() == 0:
        return
    is_by_row = groups.dim() == 1 and dim == 0 and form != "starts" and src.shape[1:].numel() > plan.COLUMNS
    if is_by_row and reduce in ("sum", "mean") and src.is_floating_point():  # That case has a quicker kernel.
        by_row.scatter_reduce(output, src, groups, size, reduce)
    else:
        _Grouping(src, groups, form, dim, size).reduce(output, winners, src.contiguous(), reduce, from_limit)


def reduce_along_axis_backward(
    gradients: list[Tensor],
    grad: Tensor,
    winners: Tensor,
    src: Tensor,
    groups: Tensor,
    form: str,
    dim: int,
    size: int,
    reduce: str,
    finds_winners: bool,
    from_limit: bool,
    needed: list[bool],
) -> None:
    if not gradients or src.numel() == 0:
        return
    grouping = _Grouping(src, groups, form, dim, size)
    grad = grad.contiguous()
    with layout.filling(gradients[0]) as grad_src:
        if reduce in EXTREMES:
            if not finds_winners:
                winners = memory.empty(grad.numel(), torch.int64)
                grouping.reduce(memory.empty(grad.numel(), src.dtype), winners, src.contiguous(), reduce, from_limit)
            grouping.give_to_winners(grad_src, grad, winners.contiguous())
        elif reduce == "prod":
            grouping.differentiate_products(grad_src, grad, src.contiguous())
        elif reduce == "mean":
            grouping.spread(grad_src, grad.to(compute_dtype(grad.dtype)) / grouping.count())
        else:
            grouping.spread(grad_src, grad)


def scatter_max_int32(outputs: tuple[Tensor, Tensor], src: Tensor, index: Tensor, size: int) -> None:
    output, winners = outputs
    if output.numel():
        contest = Contest(is_max=1, must_beat_start=1, nan_wins=1)
        _Grouping(src, index, "index", 0, size).find_extremes(output, winners, src.contiguous(), contest, -math.inf)


def scatter_max_int32_backward(
    gradients: list[Tensor], grad: Tensor, winners: Tensor, src: Tensor, index: Tensor, size: int, _: Any
) -> None:
    if gradients and src.numel():
        with layout.filling(gradients[0]) as grad_src:
            _Grouping(src, index, "index", 0, size).give_to_winners(grad_src, grad.contiguous(), winners.contiguous())


def scatter_softmax(output: Tensor, src: Tensor, index: Tensor, dim: int, size: int) -> None:
    if src.numel():
        softmax_steps.forward(_Grouping(src, index, "index", dim, size), output, src.contiguous())


def scatter_softmax_backward(
    gradients: list[Tensor], grad: Tensor, output: Tensor, src: Tensor, index: Tensor, dim: int, size: int, _: Any
) -> None:
    if gradients and src.numel():
        with layout.filling(gradients[0]) as grad_src:
            grouping = _Grouping(src, index, "index", dim, size)
            softmax_steps.backward(grouping, grad_src.view(src.shape), grad.contiguous(), output)


class _Grouping:
    """The groups of one source, as an index or as lists. Each is made when a kernel first needs it."""

    def __init__(self, src: Tensor, groups: Tensor, form: str, dim: int, size: int) -> None:
        self._axes = axes_of(src, dim, size)
        self._shape = src.shape
        self._dim = dim
        self._form = form
        self._platform = settings.current_platform()
        groups = compact(groups, src.dim(), dim)
        self._has_rows = plan.shares_index_along_rows(groups, dim)
        if not self._has_rows:
            groups = groups.expand(*groups.shape[: dim + 1], *src.shape[dim + 1 :])
        self._groups = layout.dense(groups, torch.int64)
        self._row_count = math.prod(groups.shape[:dim])
        numbers = torch.arange(self._row_count, device="cpu")
        if self._row_count != self._axes.outer:
            numbers = numbers.view(groups.shape[:dim]).expand(src.shape[:dim]).contiguous()
        self._index_rows: Any = numbers
        self._lists: cpu_lists.Lists | None = None

    def reduce(self, output: Tensor, winners: Tensor, src: Tensor, reduce: str, from_limit: bool) -> None:
        """`winners` is empty if they are not wanted."""
        if reduce in EXTREMES:
            is_max = reduce == "max"
            contest = Contest(int(is_max), must_beat_start=int(from_limit), nan_wins=int(not from_limit))
            self.find_extremes(output, winners, src, contest, start_of_extreme(src.dtype, is_max, from_limit))
        else:
            self._find_totals(output, src, REDUCTIONS.index(reduce), self._uses_lists(src, reduce))

    def find_extremes(self, output: Tensor, winners: Tensor, src: Tensor, contest: Contest, limit: float) -> None:
        """They start at `limit`."""
        axes = self._axes
        job = (src, contest, limit, output, winners, winners.numel() > 0)
        if self._uses_lists(src, "max"):
            cpu_lists.find_extremes(plan.for_lists(axes, self._platform), axes, self._listed(), *job)
        else:
            bests = self._for_columns(axes.size + 1, compute_dtype(src.dtype) if src.is_floating_point() else src.dtype)
            places = self._for_columns(axes.size + 1, torch.int64)
            cpu_columns.find_extremes(plan.for_columns(axes, self._platform), axes, self._index(), *job, bests, places)

    def reduced(self, src: Tensor, reduce: str) -> Tensor:
        table = memory.empty(self._axes.outer * self._axes.size * self._axes.inner, src.dtype)
        self.reduce(table, memory.empty(0, torch.int64), src, reduce, from_limit=False)
        return table

    def spread(self, output: Tensor, table: Tensor, operand: Tensor | None = None, combine: str = "copy") -> None:
        rows = plan.for_rows(self._axes.outer * self._axes.length, self._axes.inner, self._platform)
        combination = cpu_spread.COMBINATIONS.index(combine)
        if operand is None:
            operand = table  # A copy does not read it.
        cpu_spread.spread(rows, self._axes, self._index(), table, operand, combination, output)

    def count(self) -> Tensor:
        """The members of each group, in a shape that broadcasts to the result's."""
        if self._form == "starts":
            return self._groups.diff(dim=self._dim)
        ones = torch.ones_like(self._groups)
        counts = ones.new_empty(resized(ones.shape, self._dim, self._axes.size))
        if counts.numel():
            grouping = _Grouping(ones, self._groups, "index", self._dim, self._axes.size)
            grouping._find_totals(counts, ones, cpu_totals.SUM, by_lists=False)
        return counts

    def give_to_winners(self, grad_src: Tensor, grad: Tensor, winners: Tensor) -> None:
        rows = plan.for_rows(self._axes.outer * self._axes.size, self._axes.inner, self._platform)
        cpu_spread.give_to_winners(rows, self._axes, winners, grad, layout.zero(grad_src))

    def differentiate_products(self, grad_src: Tensor, grad: Tensor, src: Tensor) -> None:
        running = self._for_columns(self._axes.size, torch.float64)
        before = self._for_columns(self._axes.length, torch.float64)
        columns = plan.for_columns(self._axes, self._platform)
        cpu_columns.differentiate_products(columns, self._axes, self._index(), src, grad, grad_src, running, before)

    def _find_totals(self, output: Tensor, src: Tensor, mode: int, by_lists: bool) -> None:
        axes = self._axes
        dtype = cpu_totals.dtype_for(src.dtype)
        job = (src, mode, cpu_totals.division_for(src.dtype), output)
        if by_lists:
            totals = Scratch(axes.inner, dtype)
            cpu_lists.find_totals(plan.for_lists(axes, self._platform), axes, self._listed(), *job, totals)
        else:
            totals = self._for_columns(axes.size + 1, dtype)
            counts = self._for_columns(axes.size + 1 if mode == cpu_totals.MEAN else 1, torch.int64)
            cpu_columns.find_totals(plan.for_columns(axes, self._platform), axes, self._index(), *job, totals, counts)

    def _uses_lists(self, src: Tensor, reduce: str) -> bool:
        return plan.uses_lists(self._axes, self._form, self._has_rows, src, reduce)

    def _for_columns(self, rows: int, dtype: torch.dtype) -> Scratch:
        elements = rows * min(self._axes.inner, plan.COLUMNS)
        check_memory(elements, dtype)
        return Scratch(elements, dtype)

    def _index(self) -> cpu_columns.Index:
        index: Any = self._groups
        if self._form == "starts":
            length = self._axes.length
            index = memory.empty(self._row_count * length, torch.int64).view(resized(index.shape, self._dim, length))
            rows = plan.for_rows(self._row_count, length, self._platform)
            cpu_spread.number_segments(rows, self._groups, self._axes.size, length, index)
        return cpu_columns.Index(index, self._index_rows, width=1 if self._has_rows else self._axes.inner)

    def _listed(self) -> cpu_lists.Lists:
        size = self._axes.size
        keys: Any = self._groups
        if self._form == "starts":
            return cpu_lists.Lists(keys, size + 1, self._index_rows, order=keys, entries=0)
        if self._lists is None:
            if self._row_count > 1:  # One sort serves all the rows of the index.
                keys = keys.view(self._row_count, self._axes.length)
                keys = keys.where(keys < 0, keys + size * torch.arange(self._row_count, device="cpu")[:, None])
            order, starts = sort_by_row(keys.view(-1), self._row_count * size)
            self._lists = cpu_lists.Lists(starts, size, self._index_rows, order, entries=len(order))  # type: ignore[arg-type]
        return self._lists
