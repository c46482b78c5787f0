"""The geometry of a sparse layer."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from driveops.core import checks
from driveops.core.checks import IntOrInts
from driveops.core.plan import cached, ceil_div
from driveops.core.remember import by_numbers
from driveops.core.symbols import holds

Triple = tuple[int, ...]  # A number for each axis. The kernels have three axes, and `lifting` serves fewer.
CELL_WIDTH = 4  # To the kernels a cell is (batch, x, y, z).


class Window(NamedTuple):
    """Tap j of output cell o reads the input cell o·stride − padding + j·dilation. Taps are numbered z fastest."""

    kernel: Triple
    stride: Triple
    padding: Triple
    dilation: Triple


def make_window(
    kernel_size: IntOrInts, stride: IntOrInts, padding: IntOrInts, dilation: IntOrInts, axes: int = 3
) -> Window:
    return Window(
        checks.integers("kernel_size", kernel_size, axes, minimum=1),
        checks.integers("stride", stride, axes, minimum=1),
        checks.integers("padding", padding, axes, minimum=0),
        checks.integers("dilation", dilation, axes, minimum=1),
    )


def read_window(*geometry: Sequence[int]) -> Window:
    """From an operator's four lists, each of which has a number for every axis."""
    return _checked(as_window(*geometry))


@cached
def _checked(window: Window) -> Window:
    for name, numbers in zip(("kernel_size", "stride", "padding", "dilation"), window, strict=True):
        checks.one_for_each_axis(name, numbers, 3, minimum=0 if name == "padding" else 1)
    return window


def as_window(*geometry: Sequence[int]) -> Window:
    """From four lists that `read_window` has checked."""
    return Window(*map(tuple, geometry))


def centred_window(kernel_size: IntOrInts, dilation: IntOrInts, axes: int = 3) -> Window:
    kernel = checks.integers("kernel_size", kernel_size, axes, minimum=1)
    steps = checks.integers("dilation", dilation, axes, minimum=1)
    padding = tuple([size // 2 * step for size, step in zip(kernel, steps, strict=True)])
    return Window(kernel, (1,) * axes, padding, steps)


def pooling_window(
    kernel_size: IntOrInts, stride: IntOrInts | None, padding: IntOrInts, dilation: IntOrInts, axes: int
) -> Window:
    return make_window(kernel_size, kernel_size if stride is None else stride, padding, dilation, axes)


@by_numbers
def output_grid(grid_size: Triple, window: Window) -> Triple:
    sizes = tuple(
        [
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in zip(grid_size, *window, strict=True)
        ]
    )
    check_output_grid(grid_size, sizes)
    return sizes


@by_numbers
def transposed_grid(grid_size: Triple, window: Window, output_padding: Triple) -> Triple:
    """As for `torch.conv_transpose3d`."""
    sizes = tuple(
        [
            (size - 1) * stride - 2 * padding + dilation * (kernel - 1) + 1 + extra
            for size, kernel, stride, padding, dilation, extra in zip(grid_size, *window, output_padding, strict=True)
        ]
    )
    check_output_grid(grid_size, sizes)
    return sizes


def check_output_grid(grid_size: Triple, sizes: Triple) -> None:
    if not all(holds(size >= 1) and holds(size <= checks.LARGEST_INT) for size in sizes):
        raise ValueError(
            f"kernel_size, padding and dilation must leave 1 to 2³¹ − 1 cells a side of {grid_size}, got {sizes}"
        )


@cached
def most_reached(window: Window) -> int:
    """How many output cells one input can reach."""
    return math.prod(most_reached_along_axes(window))


def most_reached_along_axes(window: Window) -> Triple:
    """Of an axis's taps, only every (stride / gcd)-th leads to an output."""
    axes = zip(window.kernel, window.stride, window.dilation, strict=True)
    return tuple([ceil_div(kernel, stride // math.gcd(stride, dilation)) for kernel, stride, dilation in axes])
