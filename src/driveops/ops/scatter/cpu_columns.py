"""Reductions that walk the source in order, and so need no sort. One core takes the whole of a few columns.

Their running results are scratch of (size + 1, columns). That suits an index for each element, and narrow rows.
"""

from typing import Any, NamedTuple

from driveops.cpu.kernel import Share, inline, kernel
from driveops.cpu.vector import Buffer, clear, prefetch
from driveops.ops.scatter.axes import Axes, Contest
from driveops.ops.scatter.cpu_totals import MEAN, PROD, SUM, Divide, joined, total_of_nothing
from driveops.ops.scatter.plan import COLUMNS

_LOOK_AHEAD = 24  # Rows.


class Index(NamedTuple):
    """The group of the element (a, n, c) is ``groups[index_rows[a], n, c]``, or if `width` is 1, that of (a, n, 0)."""

    groups: Buffer  # (index rows, length, width)
    index_rows: Buffer  # (outer,)
    width: int


class Block(NamedTuple):
    """The columns of one unit."""

    columns: int
    in_src: int  # Where the first of them begins,
    in_output: int
    in_index: int
    index_step: int  # and how far the next column's index is.


@inline
def _block_of(axes: Axes, index: Index, unit: int) -> Block:
    outer, block = divmod(unit, (axes.inner + COLUMNS - 1) // COLUMNS)
    first = block * COLUMNS
    index_step = 1 if index.width > 1 else 0
    return Block(
        min(COLUMNS, axes.inner - first),
        outer * axes.length * axes.inner + first,
        outer * axes.size * axes.inner + first,
        index.index_rows[outer] * axes.length * index.width + first * index_step,
        index_step,
    )


@inline
def _with_columns(block: Block, columns: int, index_step: int) -> Block:
    """The same block. Given constants, an inlined loop is compiled for just that shape."""
    return Block(columns, block.in_src, block.in_output, block.in_index, index_step)


@inline
def _slot_of(axes: Axes, index: Index, block: Block, place: int, column: int) -> int:
    """Where an element's running result is. What is skipped goes to a spare row, which takes no branch."""
    group = index.groups[block.in_index + place * index.width + column * block.index_step]
    return (group if 0 <= group < axes.size else axes.size) * block.columns + column


@inline
def _prefetch_place(axes: Axes, index: Index, block: Block, src: Buffer, place: int) -> None:
    """A block of a wide source has one cache line in each row, and the processor does not fetch those by itself."""
    if axes.inner > COLUMNS:
        prefetch(src, block.in_src + place * axes.inner)
        prefetch(index.groups, block.in_index + place * index.width)


@inline
def _add_up(axes: Axes, index: Index, block: Block, src: Buffer, mode: int, totals: Buffer) -> None:
    for place in range(axes.length):
        _prefetch_place(axes, index, block, src, place + _LOOK_AHEAD)
        for column in range(COLUMNS):  # A constant count is unrolled.
            if column == block.columns:
                break
            slot = _slot_of(axes, index, block, place, column)
            totals[slot] = joined(totals[slot], src[block.in_src + place * axes.inner + column], mode)


@inline
def _write(axes: Axes, block: Block, results: Buffer, output: Buffer) -> None:
    """Copies (size, columns) scratch to the block's columns of `output`."""
    if block.columns == axes.inner:
        for slot in range(axes.size * block.columns):
            output[block.in_output + slot] = results[slot]
    else:
        for group in range(axes.size):
            for column in range(block.columns):
                output[block.in_output + group * axes.inner + column] = results[group * block.columns + column]


@inline
def _count(axes: Axes, index: Index, block: Block, counts: Buffer) -> None:
    clear(counts, (axes.size + 1) * block.columns)
    for place in range(axes.length):
        for column in range(block.columns):
            counts[_slot_of(axes, index, block, place, column)] += 1


@kernel
def find_totals(
    share: Share,
    axes: Axes,
    index: Index,
    src: Buffer,
    mode: int,
    divide: Divide,
    output: Buffer,
    totals: Buffer,
    counts: Buffer,
) -> None:
    """Fills columns of (outer, size, inner) `output` with sums, means or products."""
    counted = -1  # The part of the index that `counts` is of. The next block often has the same.
    for unit in range(share.start, share.stop):
        block = _block_of(axes, index, unit)
        for slot in range((axes.size + 1) * block.columns):
            totals[slot] = total_of_nothing(mode)
        if mode == PROD:
            _add_up(axes, index, block, src, PROD, totals)
        elif block.columns == 1:
            _add_up(axes, index, _with_columns(block, 1, 0), src, SUM, totals)
        elif block.index_step == 0:
            _add_up(axes, index, _with_columns(block, block.columns, 0), src, SUM, totals)
        else:
            _add_up(axes, index, block, src, SUM, totals)
        if mode == MEAN:
            if block.index_step:
                _count(axes, index, block, counts)
                for slot in range(axes.size * block.columns):
                    totals[slot] = divide(totals[slot], max(counts[slot], 1))
            else:
                if counted != block.in_index:
                    _count(axes, index, _with_columns(block, 1, 0), counts)
                    counted = block.in_index
                for column in range(block.columns):
                    for group in range(axes.size):
                        slot = group * block.columns + column
                        totals[slot] = divide(totals[slot], max(counts[group], 1))
        _write(axes, block, totals, output)


@inline
def _compete(
    axes: Axes, index: Index, block: Block, src: Buffer, is_max: bool, nan_wins: int, bests: Buffer, places: Buffer
) -> None:
    """Finds the extremes, and leaves each group's first member in `places`.

    It walks backwards, so that the first of two zeros stays. Noting the winners too would take a branch, which is
    mispredicted so often that a second walk is quicker.
    """
    for place in range(axes.length - 1, -1, -1):
        _prefetch_place(axes, index, block, src, place - _LOOK_AHEAD)
        for column in range(COLUMNS):
            if column == block.columns:
                break
            slot = _slot_of(axes, index, block, place, column)
            value = src[block.in_src + place * axes.inner + column]
            best = bests[slot]
            places[slot] = place
            if (value != value) | (best != best):
                if value != value and nan_wins:
                    bests[slot] = value
            elif is_max:
                bests[slot] = best if best > value else value
            else:
                bests[slot] = best if best < value else value


@inline
def _find_winners(axes: Axes, index: Index, block: Block, src: Buffer, bests: Buffer, places: Buffer) -> None:
    """It walks backwards too, so that the first of equals is written last."""
    spare = axes.size * block.columns
    for place in range(axes.length - 1, -1, -1):
        _prefetch_place(axes, index, block, src, place - _LOOK_AHEAD)
        for column in range(COLUMNS):
            if column == block.columns:
                break
            slot = _slot_of(axes, index, block, place, column)
            value = src[block.in_src + place * axes.inner + column]
            best = bests[slot]
            wins = (value == best) | ((value != value) & (best != best))
            places[slot if wins else spare] = place


@kernel
def find_extremes(
    share: Share,
    axes: Axes,
    index: Index,
    src: Buffer,
    contest: Contest,
    limit: Any,
    output: Buffer,
    winners: Buffer,
    finds_winners: bool,
    bests: Buffer,
    places: Buffer,
) -> None:
    """Fills columns of (outer, size, inner) `output` with the extremes, and `winners` with their places.

    The extremes start at `limit`.
    """
    for unit in range(share.start, share.stop):
        block = _block_of(axes, index, unit)
        for slot in range((axes.size + 1) * block.columns):
            bests[slot] = limit
            places[slot] = -1
        if contest.is_max:  # A constant, or the choice would take a branch.
            _compete(axes, index, block, src, True, contest.nan_wins, bests, places)
        else:
            _compete(axes, index, block, src, False, contest.nan_wins, bests, places)
        if finds_winners:
            _find_winners(axes, index, block, src, bests, places)
        for slot in range(axes.size * block.columns):
            has_winner = bests[slot] != limit if contest.must_beat_start else places[slot] >= 0
            bests[slot] = bests[slot] if has_winner else 0
            places[slot] = places[slot] if has_winner or not contest.must_beat_start else axes.length
        _write(axes, block, bests, output)
        if finds_winners:
            _write(axes, block, places, winners)


@kernel
def differentiate_products(
    share: Share, axes: Axes, index: Index, src: Buffer, grad: Buffer, grad_src: Buffer, running: Buffer, before: Buffer
) -> None:
    """A factor's gradient is its group's, times the factors before it, times those after it. Zeros need no care.

    `before` is scratch of (length, columns).
    """
    for unit in range(share.start, share.stop):
        block = _block_of(axes, index, unit)
        for group in range(axes.size):
            for column in range(block.columns):
                running[group * block.columns + column] = grad[block.in_output + group * axes.inner + column]
        for place in range(axes.length):
            for column in range(block.columns):
                slot = _slot_of(axes, index, block, place, column)
                if slot < axes.size * block.columns:
                    before[place * block.columns + column] = running[slot]
                    running[slot] *= src[block.in_src + place * axes.inner + column]
        for slot in range(axes.size * block.columns):
            running[slot] = 1
        for place in range(axes.length - 1, -1, -1):
            for column in range(block.columns):
                slot = _slot_of(axes, index, block, place, column)
                at = block.in_src + place * axes.inner + column
                if slot < axes.size * block.columns:
                    grad_src[at] = before[place * block.columns + column] * running[slot]
                    running[slot] *= src[at]
                else:
                    grad_src[at] = 0
