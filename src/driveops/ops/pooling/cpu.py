"""3×3 max pooling with stride 2 and padding 1.

torch scans a window row by row and takes a value that is greater than the best so far, or NaN. So the first of equal
values wins, and the last NaN. Comparing along rows first and then down the column keeps that order.
"""

import math

from torch import Tensor

from driveops.core import settings
from driveops.core.plan import FLOATS_PER_LINE, round_up
from driveops.core.tensors import compute_dtype, dense_image, is_channels_last
from driveops.cpu import target
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, lanes, load, splat, store, where
from driveops.ops.pooling import cpu_backward
from driveops.ops.pooling.cpu_window import next_row, prefetch_new_rows, split_row, window_rows
from driveops.ops.pooling.plan import Sizes, for_sizes, measure


def max_pool2d(output: Tensor, x: Tensor) -> None:
    channels_last = is_channels_last(x)
    sizes = measure(x.shape, channels_last)
    plan = for_sizes(settings.current_platform(), sizes)
    pool = _pool_pixels if channels_last else _pool_planes
    pool(plan, sizes, dense_image(x, channels_last), output)


def max_pool2d_backward(gradients: list[Tensor], grad: Tensor, x: Tensor, needed: list[bool]) -> None:
    if not gradients:
        return
    channels_last = is_channels_last(x)
    sizes = measure(x.shape, channels_last)
    plan = for_sizes(settings.current_platform(), sizes)
    dtype = compute_dtype(x.dtype)
    # Two rows of winners, each with one more pixel than an output row has, and a vector's overhang.
    pitch = round_up((sizes.out_width + 1) * sizes.channels, FLOATS_PER_LINE) + target.current().lanes(dtype)
    winners = Scratch(2 * pitch, dtype)
    x = dense_image(x, channels_last)
    grad = dense_image(grad, channels_last)
    grad_x = dense_image(gradients[0], channels_last)
    unpool = cpu_backward.unpool_pixels if channels_last else cpu_backward.unpool_planes
    unpool(plan, sizes, x, grad, grad_x, winners, pitch)
    if grad_x is not gradients[0]:
        gradients[0].copy_(grad_x)


@inline
def _largest(first: Vector, second: Vector, third: Vector) -> Vector:
    """The maximum, in torch's order. Only NaN differs from itself."""
    best = where(second != second, second, where(second > first, second, first))
    return where(third != third, third, where(third > best, third, best))


@kernel
def _pool_planes(share: Share, sizes: Sizes, x: Buffer, output: Buffer) -> None:
    """Pools some output rows of (N·C, H, W) planes. Lanes run along a row."""
    plane, y = divmod(share.start, sizes.out_height)
    for row in range(share.start, share.stop):
        above, middle, below = window_rows(x, sizes, plane, y)
        above_right = middle_right = below_right = splat(x, -math.inf)
        for column in range(0, sizes.out_width, lanes(x)):
            above_left, above_centre, above_right = split_row(above, column, sizes.width, above_right)
            middle_left, middle_centre, middle_right = split_row(middle, column, sizes.width, middle_right)
            below_left, below_centre, below_right = split_row(below, column, sizes.width, below_right)
            best = _largest(
                _largest(above_left, above_centre, above_right),
                _largest(middle_left, middle_centre, middle_right),
                _largest(below_left, below_centre, below_right),
            )
            store(output, row * sizes.out_width + column, best, sizes.out_width - column)
        plane, y = next_row(sizes, plane, y)


@kernel
def _pool_pixels(share: Share, sizes: Sizes, x: Buffer, output: Buffer) -> None:
    """Pools some output rows of (N, H, W, C) images. Lanes run along a pixel's channels."""
    channels = sizes.channels
    for row in range(share.start, share.stop):
        image, y = divmod(row, sizes.out_height)
        above, middle, below = window_rows(x, sizes, image, y)
        for column in range(sizes.out_width):
            centre = 2 * column * channels
            left = max(centre - channels, 0)  # A column beyond the edge repeats the centre one.
            right = min(centre + channels, (sizes.width - 1) * channels)
            pixel = output + (row * sizes.out_width + column) * channels
            for channel in range(0, channels, lanes(x)):
                count = channels - channel
                prefetch_new_rows(middle, below, centre + 2 * channel)
                rows = (above + channel, middle + channel, below + channel)
                if count >= lanes(x):  # With a constant count, the loads need no mask.
                    store(pixel, channel, _window_max(rows, left, centre, right, lanes(x)))
                else:
                    store(pixel, channel, _window_max(rows, left, centre, right, count), count)


@inline
def _window_max(rows: tuple[Buffer, Buffer, Buffer], left: int, centre: int, right: int, count: int) -> Vector:
    above, middle, below = rows
    return _largest(
        _largest(load(above, left, count), load(above, centre, count), load(above, right, count)),
        _largest(load(middle, left, count), load(middle, centre, count), load(middle, right, count)),
        _largest(load(below, left, count), load(below, centre, count), load(below, right, count)),
    )
