"""Rows are first listed by group. Each group then has one owner, which takes its rows in their order."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.plan import round_up, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.row_lists import sort_by_row
from driveops.cpu.rows import copy_row, fill_row, larger
from driveops.cpu.vector import Buffer, Vector, clear, lanes, load, prefetch, splat, splat_index, store, where
from driveops.ops._shared.reduction.plan import MAX, MEAN, REDUCTIONS, plan_groups

_BLOCK = 64  # Rows that are summed before they join the total, which keeps the rounding error of a large group small.
_LOOK_AHEAD = 8


class Groups(NamedTuple):
    """Group g has the rows ``members[starts[g] : starts[g + 1]]``. The skipped rows are one more group at the end."""

    starts: Buffer
    members: Buffer
    size: int
    rows: int
    width: int


def scatter_reduce(output: Tensor, src: Tensor, index: Tensor, size: int, reduce: str) -> None:
    plan, groups = plan_groups(src.shape, size, settings.current_platform()), _list_groups(src, index, size)
    totals = Scratch(round_up(groups.width, 16), compute_dtype(src.dtype))
    _reduce(plan, groups, src.contiguous(), REDUCTIONS.index(reduce), output, totals, totals)


def scatter_argmax(output: Tensor, src: Tensor, index: Tensor, size: int) -> None:
    plan = plan_groups(src.shape, size, settings.current_platform())
    _find_winners(plan, _list_groups(src, index, size), src.contiguous(), output)


def scatter_reduce_backward(
    gradients: list[Tensor], grad: Tensor, src: Tensor, index: Tensor, size: int, reduce: str, needed: list[bool]
) -> None:
    if not gradients:
        return
    platform, width = settings.current_platform(), math.prod(src.shape[1:])
    with layout.filling(gradients[0]) as grad_src:
        if reduce == "sum":
            plan = streaming_plan("row", len(src), 2 * width + 8, platform)
            _hand_back(plan, layout.dense(index, torch.int64), size, width, grad.contiguous(), grad_src)
            return
        plan, groups = plan_groups(src.shape, size + 1, platform), _list_groups(src, index, size)
        values = src.contiguous() if reduce == "max" else src  # Only the maximum reads them.
        _route(plan, groups, values, REDUCTIONS.index(reduce), grad.contiguous(), grad_src)


def _list_groups(src: Tensor, index: Tensor, size: int) -> Groups:
    members, starts = sort_by_row(index, size)
    return Groups(starts, members, size, len(src), math.prod(src.shape[1:]))  # type: ignore[arg-type]


@inline
def _read(groups: Groups, src: Buffer, member: int, i: int) -> Vector:
    prefetch(src, groups.members[min(member + _LOOK_AHEAD, groups.rows - 1)] * groups.width + i)
    return load(src, groups.members[member] * groups.width + i, groups.width - i)


@inline
def _largest(groups: Groups, src: Buffer, start: int, stop: int, i: int) -> Vector:
    best = splat(src, -math.inf)
    for member in range(start, stop):
        best = larger(best, _read(groups, src, member, i))
    return best


@inline
def _member_row(groups: Groups, src: Buffer, member: int) -> Buffer:
    soon = groups.members[min(member + _LOOK_AHEAD, groups.rows - 1)] * groups.width
    for i in range(0, min(groups.width, 128), 16):
        prefetch(src, soon + i)
    return src + groups.members[member] * groups.width


@inline
def _join(row: Buffer, totals: Buffer, width: int, mode: int) -> None:
    """`totals` has room for whole vectors."""
    for i in range(0, width, lanes(totals)):
        value, total = load(row, i, width - i), load(totals, i)
        store(totals, i, larger(total, value) if mode == MAX else total + value)


@kernel
def _reduce(
    share: Share, groups: Groups, src: Buffer, mode: int, output: Buffer, totals: Buffer, block: Buffer
) -> None:
    width, step = groups.width, lanes(totals)
    written = share.start
    for group in range(share.start, share.stop):
        start, stop, into = groups.starts[group], groups.starts[group + 1], output + group * width
        if start == stop:
            continue
        if written < group:
            clear(output + written * width, (group - written) * width)
        written = group + 1
        for first in range(start, stop, _BLOCK):
            running, row = totals if first == start else block, _member_row(groups, src, first)
            for i in range(0, width, step):
                store(running, i, load(row, i, width - i))
            for member in range(first + 1, min(first + _BLOCK, stop)):
                _join(_member_row(groups, src, member), running, width, mode)
            if first != start:
                _join(block, totals, width, mode)
        for i in range(0, width, step):
            store(into, i, load(totals, i) / (stop - start) if mode == MEAN else load(totals, i), width - i)
    clear(output + written * width, (share.stop - written) * width)


@kernel
def _find_winners(share: Share, groups: Groups, src: Buffer, winners: Buffer) -> None:
    for group in range(share.start, share.stop):
        start, stop = groups.starts[group], groups.starts[group + 1]
        for i in range(0, groups.width, lanes(src)):
            best, winner = _largest(groups, src, start, stop, i), splat_index(src, -1)
            for member in range(stop - 1, start - 1, -1):
                value = _read(groups, src, member, i)
                winner = where((value == best) | (value != value), splat_index(src, groups.members[member]), winner)
            store(winners, group * groups.width + i, winner, groups.width - i)


@kernel
def _hand_back(share: Share, index: Buffer, size: int, width: int, grad: Buffer, grad_src: Buffer) -> None:
    for row in range(share.start, share.stop):
        if 0 <= index[row] < size:
            copy_row(grad + index[row] * width, grad_src + row * width, width)
        else:
            fill_row(grad_src + row * width, 0.0, width)


@kernel
def _route(share: Share, groups: Groups, src: Buffer, mode: int, grad: Buffer, grad_src: Buffer) -> None:
    width = groups.width
    for group in range(share.start, share.stop):
        start, stop = groups.starts[group], groups.starts[group + 1]
        for i in range(0, width if start < stop else 0, lanes(grad)):
            incoming = load(grad, group * width + i, width - i) if group < groups.size else splat(grad, 0.0)
            incoming = incoming / (stop - start) if mode == MEAN else incoming
            best = _largest(groups, src, start, stop if mode == MAX else start, i)
            for member in range(start, stop):
                given = incoming
                if mode == MAX:
                    value = _read(groups, src, member, i)
                    wins = (value == best) | (value != value)
                    given, incoming = where(wins, incoming, 0.0), where(wins, 0.0, incoming)
                store(grad_src, groups.members[member] * width + i, given, width - i)
