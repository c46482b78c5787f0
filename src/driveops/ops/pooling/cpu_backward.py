"""The gradient of 3×3 max pooling with stride 2 and padding 1.

Output row y owns input rows 2y and 2y + 1. Each of their pixels collects from the one, two or four windows that cover
it, so nothing is scattered and nothing is zeroed first. Winners are found again from the input, two rows at a time, as
tap numbers::

    0 1 2
    3 4 5
    6 7 8
"""

import math
from collections.abc import Callable

from driveops.cpu.kernel import Share, helper, inline, kernel
from driveops.cpu.rows import fill_row
from driveops.cpu.vector import Buffer, Vector, interleave, lanes, load, shift_in, splat, store, where
from driveops.ops.pooling.cpu_window import prefetch_new_rows, split_row, window_rows
from driveops.ops.pooling.plan import Sizes

_NO_WINNER = -1.0


@kernel
def route_planes(
    share: Share, sizes: Sizes, x: Buffer, grad: Buffer, grad_x: Buffer, winners: Buffer, pitch: int
) -> None:
    _route(share, sizes, x, grad, grad_x, winners, pitch, _plane_winners, _write_plane_rows)


@kernel
def route_pixels(
    share: Share, sizes: Sizes, x: Buffer, grad: Buffer, grad_x: Buffer, winners: Buffer, pitch: int
) -> None:
    _route(share, sizes, x, grad, grad_x, winners, pitch, _pixel_winners, _write_pixel_rows)


@inline
def _route(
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
    in_pitch, out_pitch = sizes.width * sizes.channels, sizes.out_width * sizes.channels
    fill_row(winners, _NO_WINNER, 2 * pitch)
    upper, lower = winners, winners + pitch
    image, y = divmod(share.start, sizes.out_height)
    for row in range(share.start, share.stop):
        if row == share.start or y == 0:
            find_winners(x, sizes, image, y, upper)
        is_last = y + 1 == sizes.out_height
        if is_last:
            fill_row(lower, _NO_WINNER, out_pitch)
        else:
            find_winners(x, sizes, image, y + 1, lower)
        upper_grad = grad + row * out_pitch
        lower_grad = upper_grad + (0 if is_last else out_pitch)
        into = grad_x + (image * sizes.height + 2 * y) * in_pitch
        write_rows(sizes, upper, lower, upper_grad, lower_grad, into, 2 * y + 1 < sizes.height)
        upper, lower = lower, upper
        image, y = (image + 1, 0) if is_last else (image, y + 1)


@inline
def _challenge(best: Vector, winner: Vector, value: Vector, tap: Vector | float) -> tuple[Vector, Vector]:
    beats = (value > best) | (value != value)
    return where(beats, value, best), where(beats, tap, winner)


@inline
def _row_winner(
    left: Vector, centre: Vector, right: Vector, left_tap: Vector, right_tap: float
) -> tuple[Vector, Vector]:
    """The best of one window row, and its column: 0, 1 or 2."""
    best, winner = _challenge(left, left_tap, centre, 1.0)
    return _challenge(best, winner, right, right_tap)


@inline
def _window_winner(
    sizes: Sizes, y: int, above: tuple[Vector, Vector], middle: tuple[Vector, Vector], below: tuple[Vector, Vector]
) -> Vector:
    """A row beyond the edge is a copy of the middle one, and is numbered as that."""
    best, winner = _challenge(above[0], above[1] + (0 if y else 3), middle[0], middle[1] + 3)
    return _challenge(best, winner, below[0], below[1] + (6 if 2 * y + 1 < sizes.height else 3))[1]


@helper
def _plane_winners(x: Buffer, sizes: Sizes, image: int, y: int, winners: Buffer) -> None:
    above, middle, below = window_rows(x, sizes, image, y)
    right0 = right1 = right2 = splat(x, -math.inf)
    # The first window has no left tap. If all its values are −inf, its centre must win.
    left_tap = shift_in(splat(x, 1.0), splat(x, 0.0))
    for column in range(0, sizes.out_width, lanes(x)):
        left0, centre0, right0 = split_row(above, column, sizes.width, right0)
        left1, centre1, right1 = split_row(middle, column, sizes.width, right1)
        left2, centre2, right2 = split_row(below, column, sizes.width, right2)
        winner = _window_winner(
            sizes,
            y,
            _row_winner(left0, centre0, right0, left_tap, 2.0),
            _row_winner(left1, centre1, right1, left_tap, 2.0),
            _row_winner(left2, centre2, right2, left_tap, 2.0),
        )
        store(winners, column, winner)
        left_tap = splat(x, 0.0)
    winners[sizes.out_width] = _NO_WINNER


@helper
def _pixel_winners(x: Buffer, sizes: Sizes, image: int, y: int, winners: Buffer) -> None:
    above, middle, below = window_rows(x, sizes, image, y)
    channels = sizes.channels
    for column in range(sizes.out_width):
        centre = 2 * column * channels
        # A column beyond the edge is a copy of the centre one, and is numbered as that.
        left, left_tap = (centre - channels, 0.0) if column else (centre, 1.0)
        right, right_tap = (centre + channels, 2.0) if 2 * column + 1 < sizes.width else (centre, 1.0)
        for i in range(0, channels, lanes(x)):
            prefetch_new_rows(middle, below, centre + 2 * i)
            columns, taps = (left + i, centre + i, right + i), (splat(x, left_tap), right_tap)
            winner = _window_winner(
                sizes,
                y,
                _pixel_row_winner(above, columns, taps, channels - i),
                _pixel_row_winner(middle, columns, taps, channels - i),
                _pixel_row_winner(below, columns, taps, channels - i),
            )
            store(winners, column * channels + i, winner, channels - i)


@inline
def _pixel_row_winner(
    row: Buffer, columns: tuple[int, int, int], taps: tuple[Vector, float], count: int
) -> tuple[Vector, Vector]:
    left, centre, right = load(row, columns[0], count), load(row, columns[1], count), load(row, columns[2], count)
    return _row_winner(left, centre, right, taps[0], taps[1])


@inline
def _collect(
    upper: Buffer, lower: Buffer, upper_grad: Buffer, lower_grad: Buffer, at: int, apart: int, counts: tuple[int, int]
) -> tuple[Vector, Vector, Vector, Vector]:
    """Gradients of the 2×2 input pixels that start at a window's centre.

    That window is at `at` in the upper row, and the next one `apart` further on. `counts` are their valid lanes.
    """
    w00, w01, w10, w11 = load(upper, at), load(upper, at + apart), load(lower, at), load(lower, at + apart)
    g00, g01 = load(upper_grad, at, counts[0]), load(upper_grad, at + apart, counts[1])
    g10, g11 = load(lower_grad, at, counts[0]), load(lower_grad, at + apart, counts[1])
    return (
        where(w00 == 4, g00, 0.0),
        where(w00 == 5, g00, 0.0) + where(w01 == 3, g01, 0.0),
        where(w00 == 7, g00, 0.0) + where(w10 == 1, g10, 0.0),
        where(w00 == 8, g00, 0.0) + where(w01 == 6, g01, 0.0) + where(w10 == 2, g10, 0.0) + where(w11 == 0, g11, 0.0),
    )


@inline
def _write_plane_rows(
    sizes: Sizes, upper: Buffer, lower: Buffer, upper_grad: Buffer, lower_grad: Buffer, into: Buffer, two_rows: bool
) -> None:
    for column in range(0, sizes.out_width, lanes(into)):
        left = sizes.out_width - column
        a, b, c, d = _collect(upper, lower, upper_grad, lower_grad, column, 1, (left, left - 1))
        store(into, 2 * column, interleave(a, b), sizes.width - 2 * column)
        if two_rows:
            store(into, sizes.width + 2 * column, interleave(c, d), sizes.width - 2 * column)


@inline
def _write_pixel_rows(
    sizes: Sizes, upper: Buffer, lower: Buffer, upper_grad: Buffer, lower_grad: Buffer, into: Buffer, two_rows: bool
) -> None:
    channels, pitch = sizes.channels, sizes.width * sizes.channels
    for column in range(sizes.out_width):
        has_next, two_columns = column + 1 < sizes.out_width, 2 * column + 1 < sizes.width
        pixel = into + 2 * column * channels
        for i in range(0, channels, lanes(into)):
            count = channels - i
            counts = (count, count if has_next else 0)
            a, b, c, d = _collect(upper, lower, upper_grad, lower_grad, column * channels + i, channels, counts)
            store(pixel, i, a, count)
            if two_columns:
                store(pixel, channels + i, b, count)
            if two_rows:
                store(pixel, pitch + i, c, count)
            if two_rows and two_columns:
                store(pixel, pitch + channels + i, d, count)
