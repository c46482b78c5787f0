"""Reading the 3×3 window, for the forward and the backward kernels."""

import math

from driveops.core.plan import FLOATS_PER_LINE
from driveops.cpu.kernel import inline
from driveops.cpu.vector import Buffer, Vector, deinterleave, lanes, load, prefetch, shift_in
from driveops.ops.pooling.plan import Sizes

_LOOK_AHEAD = 512  # Elements


@inline
def window_rows(x: Buffer, sizes: Sizes, image: int, y: int) -> tuple[Buffer, Buffer, Buffer]:
    """The three input rows under output row `y`. A row beyond the edge repeats the middle one."""
    pitch = sizes.width * sizes.channels
    middle = (image * sizes.height + 2 * y) * pitch
    return (
        x + (middle - pitch if y > 0 else middle),
        x + middle,
        x + (middle + pitch if 2 * y + 1 < sizes.height else middle),
    )


@inline
def next_row(sizes: Sizes, image: int, y: int) -> tuple[int, int]:
    """The image and the output row after these. Counting spares a division for each row."""
    if y + 1 == sizes.out_height:
        return image + 1, 0
    return image, y + 1


@inline
def split_row(row: Buffer, column: int, width: int, previous_right: Vector) -> tuple[Vector, Vector, Vector]:
    """The left, centre and right taps of a vector of output columns, in a one-channel row; −inf beyond its ends.

    A window's left tap is its left neighbour's right tap, so the first comes from the call before: `previous_right`.
    """
    start = 2 * column
    step = lanes(row)
    if start + 2 * step <= width:
        first = load(row, start)
        second = load(row, start + step)
    else:
        first = load(row, start, width - start, -math.inf)
        second = load(row, start + step, width - start - step, -math.inf)
    centre, right = deinterleave(first, second)
    return shift_in(previous_right, right), centre, right


@inline
def prefetch_new_rows(middle: Buffer, below: Buffer, at: int) -> None:
    """Channels-last windows read a row out of order, which the processor's own prefetcher does not follow."""
    for line in range(0, 2 * lanes(middle), FLOATS_PER_LINE):
        prefetch(middle, at + line + _LOOK_AHEAD)
        prefetch(below, at + line + _LOOK_AHEAD)
