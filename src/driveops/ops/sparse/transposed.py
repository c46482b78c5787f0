"""The map of a transposed convolution.

That is a convolution with stride 1 and its taps reversed, over the input's cells spread `stride` apart.
"""

from typing import NamedTuple

from torch import Tensor

from driveops.core.checks import LARGEST_INT
from driveops.core.remember import by_numbers
from driveops.core.symbols import holds, surely
from driveops.ops.sparse import lifting, maps
from driveops.ops.sparse.window import Triple, Window


class _Plain(NamedTuple):
    """The plain convolution that stands for a transposed one, in three axes."""

    window: Window
    stride: Triple  # Between the input's cells,
    spread_sizes: Triple  # which then lie in this grid.
    searched_sizes: Triple  # A grid whose output is just large enough.
    crop: tuple[Triple, Triple] | None  # The corner and sides of the wanted part of that output, unless it all is.


def transposed_map(cells: Tensor, sizes: Triple, window: Window, grid_size: Triple) -> tuple[Tensor, Tensor]:
    """The sorted (M, 1 + D) cells of a grid of `grid_size` that (N, 1 + D) cells reach, and their (M, K) table."""
    plain = _as_plain(sizes, window, grid_size)
    spread = _spread(lifting.lift_cells(cells), plain.stride)
    out_cells = maps.OUTPUT_CELLS.call(spread, plain.searched_sizes, *plain.window)
    table = lifting.lifted_neighbours(spread, out_cells, plain.spread_sizes, plain.window, given=(cells, sizes))
    if plain.crop is not None:
        out_cells, table = _crop(out_cells, table, *plain.crop)
    return lifting.lower_cells(out_cells, len(grid_size)), table.flip(1)


@by_numbers
def _as_plain(sizes: Triple, window: Window, grid_size: Triple) -> _Plain:
    batch_size, *sides = lifting.lift_sizes(sizes)
    out_sides = lifting.lift_sizes((batch_size, *grid_size))[1:]
    kernel, stride, padding, dilation = lifting.lift_window(window)
    if not all(holds(size <= LARGEST_INT // max(stride)) for size in sizes):
        raise ValueError(f"stride times grid_size must be below 2³¹, got {max(stride)} times {sizes[1:]}")

    # Padding trims the output. What is more than the window's span, no padding of the plain convolution can express.
    spans = [(taps - 1) * step for taps, step in zip(kernel, dilation, strict=True)]
    margins = tuple([max(0, span - trim) for span, trim in zip(spans, padding, strict=True)])
    overhangs = tuple([max(0, trim - span) for span, trim in zip(spans, padding, strict=True)])

    spread_sides = [(side - 1) * step + 1 for side, step in zip(sides, stride, strict=True)]
    needed_sides = [
        side + overhang + span - 2 * margin
        for side, overhang, span, margin in zip(out_sides, overhangs, spans, margins, strict=True)
    ]
    fits = not any(overhangs) and all(surely(side >= 1) for side in needed_sides)
    searched_sides = needed_sides if fits else [max(1, side) for side in needed_sides]
    return _Plain(
        window=Window(kernel, (1, 1, 1), margins, dilation),
        stride=stride,
        spread_sizes=(batch_size, *spread_sides),
        searched_sizes=(batch_size, *searched_sides),
        crop=None if fits else (overhangs, out_sides),
    )


def _spread(cells: Tensor, stride: Triple) -> Tensor:
    """(N, 4) cells times the stride. One that was outside its grid still is, and does not wrap round."""
    spread = cells.clamp(-1, LARGEST_INT // max(stride))
    for column, step in enumerate(stride, start=1):
        if step > 1:
            spread.select(1, column).mul_(step)
    return spread


def _crop(cells: Tensor, table: Tensor, starts: Triple, sides: Triple) -> tuple[Tensor, Tensor]:
    """The part of a map that lies in a box, with its cells counted from that box's corner."""
    moved = cells - cells.new_tensor((0, *starts))
    inside = (moved >= 0).all(dim=1)
    for column, side in enumerate(sides, start=1):
        inside = inside & (moved[:, column] < side)
    rows = inside.nonzero().squeeze(1)
    return moved[rows], table[rows]
