"""The gradient of 3×3 max pooling with stride 2 and padding 1.

Output row y owns input rows 2y and 2y + 1. Each of their pixels collects from the one, two or four windows that cover
it, so nothing is scattered and nothing is zeroed first. The winners (see `taps`) are found again from the input,
and kept, as floats, for two output rows at a time: the upper one, y, and the lower one, y + 1.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from driveops.cpu.kernel import Share, helper, inline, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, Vector, interleave, lanes, load, shift_in, splat, store, where
from driveops.ops.pooling import taps
from driveops.ops.pooling.cpu_window import next_row, prefetch_new_rows, split_row, window_rows
from driveops.ops.pooling.plan import Sizes

_NO_WINNER = -1.0  # Of a window beyond the edge.


class Best(NamedTuple):
    """The maximum of some taps, and which of them holds it."""

    value: Vector
    tap: Vector


class RowPair(NamedTuple):
    """The winners and the incoming gradients of two consecutive output rows."""

    upper_winners: Buffer
    lower_winners: Buffer
    upper_grad: Buffer
    lower_grad: Buffer


@kernel
def unpool_planes(
    share: Share, sizes: Sizes, x: Buffer, grad: Buffer, grad_x: Buffer, winners: Buffer, pitch: int
) -> None:
    """Fills some rows of `grad_x`, (N·C, H, W). `winners` is scratch, (2, pitch)."""
    _unpool(share, sizes, x, grad, grad_x, winners, pitch, _plane_winners, _write_plane_rows)


@kernel
def unpool_pixels(
    share: Share, sizes: Sizes, x: Buffer, grad: Buffer, grad_x: Buffer, winners: Buffer, pitch: int
) -> None:
    """Fills some rows of `grad_x`, (N, H, W, C). `winners` is scratch, (2, pitch)."""
    _unpool(share, sizes, x, grad, grad_x, winners, pitch, _pixel_winners, _write_pixel_rows)


@inline
def _unpool(
    share: Share,
    sizes: Sizes,
    x: Buffer,
    grad: Buffer,
    grad_x: Buffer,
    winners: Buffer,
    pitch: int,
    find_winners: Callable[..., None],
    write_rows: Callable[..., None],
) -> None:
    """For each output row, finds the winners of the row below it, and writes the two input rows that it owns."""
    in_pitch = sizes.width * sizes.channels
    out_pitch = sizes.out_width * sizes.channels
    fill_row(winners, _NO_WINNER, 2 * pitch)
    upper = winners
    lower = winners + pitch
    image, y = divmod(share.start, sizes.out_height)
    for row in range(share.start, share.stop):
        if row == share.start or y == 0:  # Otherwise they are the lower winners of the row before.
            find_winners(x, sizes, image, y, upper)
        is_last = y + 1 == sizes.out_height
        if is_last:
            fill_row(lower, _NO_WINNER, out_pitch)
        else:
            find_winners(x, sizes, image, y + 1, lower)
        upper_grad = grad + row * out_pitch
        lower_grad = upper_grad + (0 if is_last else out_pitch)  # Without winners, any readable row will do.
        into = grad_x + (image * sizes.height + 2 * y) * in_pitch
        two_rows = 2 * y + 1 < sizes.height
        write_rows(sizes, RowPair(upper, lower, upper_grad, lower_grad), into, two_rows)
        upper, lower = lower, upper
        image, y = next_row(sizes, image, y)


@inline
def _better(best: Best, value: Vector, tap: Vector | float) -> Best:
    """A later tap wins if it is greater, or NaN, which alone differs from itself."""
    wins = (value > best.value) | (value != value)
    return Best(where(wins, value, best.value), where(wins, tap, best.tap))


@inline
def _row_best(left: Vector, centre: Vector, right: Vector, left_tap: Vector, right_tap: float) -> Best:
    """The best of one window row. Its tap is only the column's number."""
    best = _better(Best(left, left_tap), centre, taps.CENTRE_COLUMN)
    return _better(best, right, right_tap)


@inline
def _window_winner(sizes: Sizes, y: int, above: Best, middle: Best, below: Best) -> Vector:
    """The winner, from the best of each row. A row beyond the edge repeats the middle one, and is numbered as that."""
    above_row = taps.TOP_ROW if y > 0 else taps.MIDDLE_ROW
    below_row = taps.BOTTOM_ROW if 2 * y + 1 < sizes.height else taps.MIDDLE_ROW
    best = Best(above.value, above.tap + above_row)
    best = _better(best, middle.value, middle.tap + taps.MIDDLE_ROW)
    best = _better(best, below.value, below.tap + below_row)
    return best.tap


@helper
def _plane_winners(x: Buffer, sizes: Sizes, image: int, y: int, winners: Buffer) -> None:
    """Fills `winners`, (Wo + 1,), for output row `y` of a plane."""
    above, middle, below = window_rows(x, sizes, image, y)
    above_right = middle_right = below_right = splat(x, -math.inf)
    # The first window has no left tap. If all its values are −inf, its centre must win.
    left_tap = shift_in(splat(x, taps.CENTRE_COLUMN), splat(x, taps.LEFT_COLUMN))
    for column in range(0, sizes.out_width, lanes(x)):
        above_left, above_centre, above_right = split_row(above, column, sizes.width, above_right)
        middle_left, middle_centre, middle_right = split_row(middle, column, sizes.width, middle_right)
        below_left, below_centre, below_right = split_row(below, column, sizes.width, below_right)
        best_above = _row_best(above_left, above_centre, above_right, left_tap, taps.RIGHT_COLUMN)
        best_middle = _row_best(middle_left, middle_centre, middle_right, left_tap, taps.RIGHT_COLUMN)
        best_below = _row_best(below_left, below_centre, below_right, left_tap, taps.RIGHT_COLUMN)
        store(winners, column, _window_winner(sizes, y, best_above, best_middle, best_below))
        left_tap = splat(x, taps.LEFT_COLUMN)
    winners[sizes.out_width] = _NO_WINNER


@helper
def _pixel_winners(x: Buffer, sizes: Sizes, image: int, y: int, winners: Buffer) -> None:
    """Fills `winners`, (Wo, C), for output row `y` of a channels-last image."""
    above, middle, below = window_rows(x, sizes, image, y)
    channels = sizes.channels
    for column in range(sizes.out_width):
        centre = 2 * column * channels
        # A column beyond the edge repeats the centre one, and is numbered as that.
        left = right = centre
        left_tap = right_tap = float(taps.CENTRE_COLUMN)
        if column > 0:
            left = centre - channels
            left_tap = float(taps.LEFT_COLUMN)
        if 2 * column + 1 < sizes.width:
            right = centre + channels
            right_tap = float(taps.RIGHT_COLUMN)
        for channel in range(0, channels, lanes(x)):
            prefetch_new_rows(middle, below, centre + 2 * channel)
            columns = (left + channel, centre + channel, right + channel)
            count = channels - channel
            best_above = _pixel_row_best(above, columns, left_tap, right_tap, count)
            best_middle = _pixel_row_best(middle, columns, left_tap, right_tap, count)
            best_below = _pixel_row_best(below, columns, left_tap, right_tap, count)
            winner = _window_winner(sizes, y, best_above, best_middle, best_below)
            store(winners, column * channels + channel, winner, count)


@inline
def _pixel_row_best(row: Buffer, columns: tuple[int, int, int], left_tap: float, right_tap: float, count: int) -> Best:
    left = load(row, columns[0], count)
    centre = load(row, columns[1], count)
    right = load(row, columns[2], count)
    return _row_best(left, centre, right, splat(row, left_tap), right_tap)


@inline
def _collect(rows: RowPair, at: int, apart: int, count: int, next_count: int) -> tuple[Vector, Vector, Vector, Vector]:
    """The gradients of the 2×2 input pixels that start at a window's centre, row by row.

    That window is at `at` in the upper row, with `count` valid lanes. The next is `apart` further, with `next_count`.
    """
    own = (load(rows.upper_winners, at), load(rows.upper_grad, at, count))
    beside = (load(rows.upper_winners, at + apart), load(rows.upper_grad, at + apart, next_count))
    below = (load(rows.lower_winners, at), load(rows.lower_grad, at, count))
    diagonal = (load(rows.lower_winners, at + apart), load(rows.lower_grad, at + apart, next_count))
    return (
        _won(own, taps.CENTRE),
        _won(own, taps.RIGHT) + _won(beside, taps.LEFT),
        _won(own, taps.BOTTOM) + _won(below, taps.TOP),
        _won(own, taps.BOTTOM_RIGHT)
        + _won(beside, taps.BOTTOM_LEFT)
        + _won(below, taps.TOP_RIGHT)
        + _won(diagonal, taps.TOP_LEFT),
    )


@inline
def _won(window: tuple[Vector, Vector], tap: int) -> Vector:
    """What a window, as (winner, incoming gradient), gives to one of its taps."""
    winner, grad = window
    return where(winner == tap, grad, 0.0)


@inline
def _write_plane_rows(sizes: Sizes, rows: RowPair, into: Buffer, two_rows: bool) -> None:
    for column in range(0, sizes.out_width, lanes(into)):
        count = sizes.out_width - column
        centre, right, bottom, bottom_right = _collect(rows, column, apart=1, count=count, next_count=count - 1)
        store(into, 2 * column, interleave(centre, right), sizes.width - 2 * column)
        if two_rows:
            store(into, sizes.width + 2 * column, interleave(bottom, bottom_right), sizes.width - 2 * column)


@inline
def _write_pixel_rows(sizes: Sizes, rows: RowPair, into: Buffer, two_rows: bool) -> None:
    channels = sizes.channels
    pitch = sizes.width * channels
    for column in range(sizes.out_width):
        has_next = column + 1 < sizes.out_width
        two_columns = 2 * column + 1 < sizes.width
        pixel = into + 2 * column * channels
        for channel in range(0, channels, lanes(into)):
            at = column * channels + channel
            count = channels - channel
            next_count = count if has_next else 0
            centre, right, bottom, bottom_right = _collect(rows, at, channels, count, next_count)
            store(pixel, channel, centre, count)
            if two_columns:
                store(pixel, channels + channel, right, count)
            if two_rows:
                store(pixel, pitch + channel, bottom, count)
            if two_rows and two_columns:
                store(pixel, pitch + channels + channel, bottom_right, count)
