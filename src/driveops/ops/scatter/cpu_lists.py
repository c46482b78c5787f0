"""Reductions in which each group collects its rows, in their order. One core takes the whole of a group."""

from typing import NamedTuple

from driveops.core.plan import FLOATS_PER_LINE
from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.rows import prefetch_row
from driveops.cpu.vector import Buffer, lanes, load, prefetch, splat, splat_index, store, where
from driveops.ops.scatter.axes import Axes, Contest
from driveops.ops.scatter.cpu_totals import MEAN, Divide, joined, total_of_nothing

_LOOK_AHEAD = 8  # The row of the member so far ahead is prefetched.
_PREFETCHED_CHANNELS = 8 * FLOATS_PER_LINE


class Lists(NamedTuple):
    """The members of group g in the outer slice a run from ``starts[index_rows[a] * pitch + g]`` up to the next start.

    The members of a segment are places along the axis. Those of an index are entries of `order`, which counts through
    all the rows of the index.
    """

    starts: Buffer
    pitch: int
    index_rows: Buffer  # (outer,)
    order: Buffer
    entries: int  # Of `order`, or 0 for segments.


@inline
def _place_of(lists: Lists, member: int, first_entry: int) -> int:
    return lists.order[min(member, lists.entries - 1)] - first_entry if lists.entries else member


@inline
def _next_group(axes: Axes, outer: int, group: int) -> tuple[int, int]:
    """Spares a division for each group."""
    return (outer, group + 1) if group + 1 < axes.size else (outer + 1, 0)


@kernel
def find_totals(
    share: Share, axes: Axes, lists: Lists, src: Buffer, mode: int, divide: Divide, output: Buffer, totals: Buffer
) -> None:
    """Fills rows of (outer, size, inner) `output` with sums, means or products. `totals` is scratch for one."""
    width = axes.inner
    outer, group = divmod(share.start, axes.size)
    for unit in range(share.start, share.stop):
        index_row = lists.index_rows[outer]
        first_entry = index_row * axes.length
        start = lists.starts[index_row * lists.pitch + group]
        stop = lists.starts[index_row * lists.pitch + group + 1]
        rows = src + outer * axes.length * width
        for channel in range(width):
            totals[channel] = total_of_nothing(mode)
        if width == 1:  # The total then stays in a register.
            total = totals[0]
            for member in range(start, stop):
                total = joined(total, rows[_place_of(lists, member, first_entry)], mode)
            totals[0] = total
        else:
            for member in range(start, stop):
                upcoming = _place_of(lists, member + _LOOK_AHEAD, first_entry)
                prefetch_row(rows + upcoming * width, min(width, _PREFETCHED_CHANNELS))
                row = rows + _place_of(lists, member, first_entry) * width
                for channel in range(width):
                    totals[channel] = joined(totals[channel], row[channel], mode)
        output_row = output + unit * width
        if mode == MEAN and stop - start > 1:
            for channel in range(width):
                output_row[channel] = divide(totals[channel], stop - start)
        else:
            for channel in range(width):
                output_row[channel] = totals[channel]
        outer, group = _next_group(axes, outer, group)


@kernel
def find_extremes(
    share: Share,
    axes: Axes,
    lists: Lists,
    src: Buffer,
    contest: Contest,
    limit: float,
    output: Buffer,
    winners: Buffer,
    finds_winners: bool,
) -> None:
    """Fills rows of (outer, size, inner) `output` with the extremes, which start at `limit`, and `winners` with places.

    A minimum is the maximum of the negated values.
    """
    width = axes.inner
    sign = 1.0 if contest.is_max else -1.0
    lowest = limit * sign
    outer, group = divmod(share.start, axes.size)
    for unit in range(share.start, share.stop):
        index_row = lists.index_rows[outer]
        first_entry = index_row * axes.length
        start = lists.starts[index_row * lists.pitch + group]
        stop = lists.starts[index_row * lists.pitch + group + 1]
        rows = src + outer * axes.length * width
        default = axes.length if contest.must_beat_start else -1
        if start < stop and not contest.must_beat_start:  # The first member wins if nothing is above −inf.
            default = _place_of(lists, start, first_entry)
        for channel in range(0, width, lanes(src)):
            remaining = width - channel
            best = splat(src, lowest)
            winner = splat_index(src, default)
            for member in range(start, stop):
                prefetch(rows, _place_of(lists, member + _LOOK_AHEAD, first_entry) * width + channel)
                place = _place_of(lists, member, first_entry)
                value = load(rows, place * width + channel, remaining) * sign
                wins = value > best
                if contest.nan_wins:
                    wins = wins | ((value != value) & (best == best))
                best = where(wins, value, best)
                winner = where(wins, splat_index(src, place), winner)
            if contest.must_beat_start or start >= stop:
                best = where(best == lowest, 0.0 * sign, best)
            store(output, unit * width + channel, best * sign, remaining)
            if finds_winners:
                store(winners, unit * width + channel, winner, remaining)
        outer, group = _next_group(axes, outer, group)
