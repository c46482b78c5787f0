"""3×3 max pooling with stride 2 and padding 1.

torch scans a window row by row and takes a value that is greater than the best so far, or NaN. So the first of equal
values wins, and the last NaN. Comparing along rows first and then down the column keeps that order.
"""

import math

from torch import Tensor

from driveops.core import settings
from driveops.core.plan import round_up
from driveops.core.tensors import compute_dtype, dense_image, is_channels_last
from driveops.cpu import target
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, Vector, lanes, load, splat, store, where
from driveops.ops.pooling import cpu_backward
from driveops.ops.pooling.cpu_window import prefetch_new_rows, split_row, window_rows
from driveops.ops.pooling.plan import Sizes, measure, plan_rows


def max_pool2d(output: Tensor, x: Tensor) -> None:
    channels_last = is_channels_last(x)
    plan = plan_rows(x.shape, channels_last, settings.current_platform())
    x, sizes = dense_image(x, channels_last), measure(x.shape, channels_last)
    (_pool_pixels if channels_last else _pool_planes)(plan, sizes, x, output)


def max_pool2d_backward(gradients: list[Tensor], grad: Tensor, x: Tensor, needed: list[bool]) -> None:
    if not gradients:
        return
    channels_last = is_channels_last(x)
    plan = plan_rows(x.shape, channels_last, settings.current_platform())
    sizes, dtype = measure(x.shape, channels_last), compute_dtype(x.dtype)
    # One more pixel than the row has, and a vector's overhang.
    pitch = round_up((sizes.out_width + 1) * sizes.channels, 16) + target.current().lanes(dtype)
    grad_x = dense_image(gradients[0], channels_last)
    route = cpu_backward.route_pixels if channels_last else cpu_backward.route_planes
    x, grad = dense_image(x, channels_last), dense_image(grad, channels_last)
    route(plan, sizes, x, grad, grad_x, Scratch(2 * pitch, dtype), pitch)
    if grad_x is not gradients[0]:
        gradients[0].copy_(grad_x)


@inline
def _largest(first: Vector, second: Vector, third: Vector) -> Vector:
    best = where(second != second, second, where(second > first, second, first))
    return where(third != third, third, where(third > best, third, best))


@kernel
def _pool_planes(share: Share, sizes: Sizes, x: Buffer, output: Buffer) -> None:
    """Lanes run along a row."""
    plane, y = divmod(share.start, sizes.out_height)
    for row in range(share.start, share.stop):
        above, middle, below = window_rows(x, sizes, plane, y)
        right0 = right1 = right2 = splat(x, -math.inf)
        for column in range(0, sizes.out_width, lanes(x)):
            left0, centre0, right0 = split_row(above, column, sizes.width, right0)
            left1, centre1, right1 = split_row(middle, column, sizes.width, right1)
            left2, centre2, right2 = split_row(below, column, sizes.width, right2)
            best = _largest(
                _largest(left0, centre0, right0), _largest(left1, centre1, right1), _largest(left2, centre2, right2)
            )
            store(output, row * sizes.out_width + column, best, sizes.out_width - column)
        plane, y = (plane + 1, 0) if y + 1 == sizes.out_height else (plane, y + 1)


@kernel
def _pool_pixels(share: Share, sizes: Sizes, x: Buffer, output: Buffer) -> None:
    """Lanes run along a pixel's channels."""
    channels = sizes.channels
    for row in range(share.start, share.stop):
        above, middle, below = window_rows(x, sizes, row // sizes.out_height, row % sizes.out_height)
        for column in range(sizes.out_width):
            centre = 2 * column * channels
            left, right = max(centre - channels, 0), min(centre + channels, (sizes.width - 1) * channels)
            pixel = output + (row * sizes.out_width + column) * channels
            for channel in range(0, channels, lanes(x)):
                count = channels - channel
                prefetch_new_rows(middle, below, centre + 2 * channel)
                if count >= lanes(x):
                    best = _window(above + channel, middle + channel, below + channel, left, centre, right, lanes(x))
                    store(pixel, channel, best)
                else:
                    best = _window(above + channel, middle + channel, below + channel, left, centre, right, count)
                    store(pixel, channel, best, count)


@inline
def _window(above: Buffer, middle: Buffer, below: Buffer, left: int, centre: int, right: int, count: int) -> Vector:
    return _largest(
        _largest(load(above, left, count), load(above, centre, count), load(above, right, count)),
        _largest(load(middle, left, count), load(middle, centre, count), load(middle, right, count)),
        _largest(load(below, left, count), load(below, centre, count), load(below, right, count)),
    )
