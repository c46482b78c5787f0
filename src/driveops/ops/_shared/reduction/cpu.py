"""A group is the rows that have one index, which are its members. One core takes them all, in their order.

Lanes run along a row's elements, here called channels.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.plan import FLOATS_PER_LINE, MOST_LANES, round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu import keys, layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.row_lists import sort_by_row
from driveops.cpu.rows import is_maximum, larger, prefetch_row
from driveops.cpu.vector import Buffer, Vector, clear, lanes, load, prefetch, splat, splat_index, store, where
from driveops.ops._shared.links.cpu import sum_links
from driveops.ops._shared.reduction import plan as cpu_plan
from driveops.ops._shared.reduction.plan import MAX, MEAN, REDUCTIONS

_BLOCK = 64  # Rows that are summed before they join the total, which keeps the rounding error of a large group small.
_SPARSE = 16  # Groups to a row, from which only the occupied ones are listed.
_LOOK_AHEAD = 8  # The row of the member so far ahead is prefetched.
_PREFETCHED_CHANNELS = 8 * FLOATS_PER_LINE


class Groups(NamedTuple):
    """Group g has the rows ``members[starts[g] : starts[g + 1]]``. The skipped rows are one more group at the end."""

    starts: Buffer
    members: Buffer
    size: int  # How many groups there are, without that last one.
    rows: int  # N
    width: int  # The elements of a row.


def scatter_reduce(output: Tensor, src: Tensor, index: Tensor, size: int, reduce: str) -> None:
    is_sparse = size > _SPARSE * len(index)
    if is_sparse:  # Listing every empty group would take longer than the rest.
        groups, occupied = _list_occupied_groups(src, index, size)
        layout.zero(output)
    else:
        groups = _list_groups(src, index, size)
        occupied = groups.starts  # Not read.
    plan = cpu_plan.scatter_reduce(settings.current_platform(), src, index, groups.size)
    totals = Scratch(round_up(groups.width, MOST_LANES), compute_dtype(src.dtype))
    block_totals = Scratch(*totals)
    _reduce(plan, groups, is_sparse, occupied, src.contiguous(), REDUCTIONS.index(reduce), output, totals, block_totals)


def scatter_argmax(output: Tensor, src: Tensor, index: Tensor, size: int) -> None:
    plan = cpu_plan.scatter_reduce(settings.current_platform(), src, index, size)
    _find_winners(plan, _list_groups(src, index, size), src.contiguous(), output)


def scatter_reduce_backward(
    gradients: list[Tensor], grad: Tensor, src: Tensor, index: Tensor, size: int, reduce: str, needed: list[bool]
) -> None:
    if not gradients:
        return
    with layout.filling(gradients[0]) as grad_src:
        if reduce == "sum":  # Each row gathers its group's.
            table = grad.reshape(size, math.prod(src.shape[1:]))
            sum_links(grad_src, table, None, sources=index, targets=None, order=None, starts=None, size=len(src))
        else:
            with_skipped_rows = size + 1
            plan = cpu_plan.scatter_reduce(settings.current_platform(), src, index, with_skipped_rows)
            groups = _list_groups(src, index, size)
            values = src.contiguous() if reduce == "max" else src  # Only the maximum reads them.
            _distribute_gradients(plan, groups, values, REDUCTIONS.index(reduce), grad.contiguous(), grad_src)


def _list_groups(src: Tensor, index: Tensor, size: int) -> Groups:
    members, starts = sort_by_row(index, size)
    return Groups(starts, members, size, len(src), math.prod(src.shape[1:]))  # type: ignore[arg-type]


def _list_occupied_groups(src: Tensor, index: Tensor, size: int) -> tuple[Groups, Buffer]:
    """Just the groups that have members, and their numbers among all."""
    numbers = index.long().where((index >= 0) & (index < size), size).contiguous()
    numbers, members = keys.sort(numbers, largest=size)
    occupied, counts = numbers.unique_consecutive(return_counts=True)
    starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    count = int((occupied < size).sum())
    return Groups(starts, members, count, len(src), math.prod(src.shape[1:])), occupied  # type: ignore[arg-type]


@inline
def _upcoming_row(groups: Groups, member: int) -> int:
    return groups.members[min(member + _LOOK_AHEAD, groups.rows - 1)]


@inline
def _load_member(groups: Groups, src: Buffer, member: int, channel: int) -> Vector:
    prefetch(src, _upcoming_row(groups, member) * groups.width + channel)
    return load(src, groups.members[member] * groups.width + channel, groups.width - channel)


@inline
def _largest(groups: Groups, src: Buffer, start: int, stop: int, channel: int) -> Vector:
    best = splat(src, -math.inf)
    for member in range(start, stop):
        best = larger(best, _load_member(groups, src, member, channel))
    return best


@inline
def _member_row(groups: Groups, src: Buffer, member: int) -> Buffer:
    prefetch_row(src + _upcoming_row(groups, member) * groups.width, min(groups.width, _PREFETCHED_CHANNELS))
    return src + groups.members[member] * groups.width


@inline
def _accumulate(row: Buffer, totals: Buffer, width: int, mode: int) -> None:
    """Takes a row into the running sum or maximum. `totals` has room for whole vectors."""
    for channel in range(0, width, lanes(totals)):
        value = load(row, channel, width - channel)
        total = load(totals, channel)
        store(totals, channel, larger(total, value) if mode == MAX else total + value)


@kernel
def _reduce(
    share: Share,
    groups: Groups,
    is_sparse: bool,
    occupied: Buffer,
    src: Buffer,
    mode: int,
    output: Buffer,
    totals: Buffer,
    block_totals: Buffer,
) -> None:
    """Fills (size, width) `output` with the sum, mean or maximum of each group of (N, width) `src`, or with zeros.

    If it `is_sparse`, the output holds zeros already, and group g has its row ``occupied[g]``.
    """
    width = groups.width
    unwritten = share.start  # The first group with no output yet. A run of empty groups is cleared in one go.
    for group in range(share.start, share.stop):
        start = groups.starts[group]
        stop = groups.starts[group + 1]
        if start == stop:
            continue
        if unwritten < group:
            clear(output + unwritten * width, (group - unwritten) * width)
        unwritten = group + 1

        for first in range(start, stop, _BLOCK):
            running = totals if first == start else block_totals
            first_row = _member_row(groups, src, first)
            for channel in range(0, width, lanes(totals)):
                store(running, channel, load(first_row, channel, width - channel))
            for member in range(first + 1, min(first + _BLOCK, stop)):
                _accumulate(_member_row(groups, src, member), running, width, mode)
            if first != start:
                _accumulate(block_totals, totals, width, mode)

        output_row = output + (occupied[group] if is_sparse else group) * width
        for channel in range(0, width, lanes(totals)):
            total = load(totals, channel)
            store(output_row, channel, total / (stop - start) if mode == MEAN else total, width - channel)
    clear(output + unwritten * width, (share.stop - unwritten) * width)


@kernel
def _find_winners(share: Share, groups: Groups, src: Buffer, winners: Buffer) -> None:
    """Fills (size, width) `winners` with the first row of `src` that has each group's maximum, or with −1."""
    for group in range(share.start, share.stop):
        start = groups.starts[group]
        stop = groups.starts[group + 1]
        for channel in range(0, groups.width, lanes(src)):
            best = _largest(groups, src, start, stop, channel)
            winner = splat_index(src, -1)
            for member in range(stop - 1, start - 1, -1):  # Backwards, so that the first of equals is written last.
                value = _load_member(groups, src, member, channel)
                winner = where(is_maximum(value, best), splat_index(src, groups.members[member]), winner)
            store(winners, group * groups.width + channel, winner, groups.width - channel)


@kernel
def _distribute_gradients(share: Share, groups: Groups, src: Buffer, mode: int, grad: Buffer, grad_src: Buffer) -> None:
    """Fills (N, width) `grad_src` from (size, width) `grad`.

    A mean's gradient is shared evenly among the members. A maximum's all goes to the first member that attains it.
    """
    width = groups.width
    for group in range(share.start, share.stop):
        start = groups.starts[group]
        stop = groups.starts[group + 1]
        if start >= stop:
            continue
        for channel in range(0, width, lanes(grad)):
            remaining = width - channel
            incoming = load(grad, group * width + channel, remaining) if group < groups.size else splat(grad, 0.0)
            if mode == MAX:
                best = _largest(groups, src, start, stop, channel)
                for member in range(start, stop):
                    wins = is_maximum(_load_member(groups, src, member, channel), best)
                    store(grad_src, groups.members[member] * width + channel, where(wins, incoming, 0.0), remaining)
                    incoming = where(wins, 0.0, incoming)  # Nothing is left for a later equal.
            else:
                each = incoming / (stop - start)
                for member in range(start, stop):
                    store(grad_src, groups.members[member] * width + channel, each, remaining)
