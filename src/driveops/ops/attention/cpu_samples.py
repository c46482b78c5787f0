"""The cells and bilinear weights of one query's samples, worked out a vector of samples at a time.

A sample is live if any of its corners is on its map. A dead one gets the weight 0, and a cell within the padding.
"""

from typing import NamedTuple

import torch

from driveops.core.plan import MOST_LANES, round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu.bilinear import Corners, Weights, are_live
from driveops.cpu.kernel import Scratch, inline
from driveops.cpu.vector import Buffer, Vector, deinterleave, floor, lanes, load, splat, store, where
from driveops.ops.attention.cpu_padding import ROWS_ABOVE, SIDE_COLUMNS

_DEAD_Y = -float(ROWS_ABOVE)
_DEAD_X = -float(SIDE_COLUMNS)

# The rows of `Samples.factors`.
_FACTOR_ROWS = 8
_TOP_LEFT, _TOP_RIGHT, _BOTTOM_LEFT, _BOTTOM_RIGHT, _DOWN, _ACROSS, _WEIGHT, _LIVE = range(_FACTOR_ROWS)


class Samples(NamedTuple):
    """Tables with a column for each of some consecutive samples."""

    cells: Buffer  # (2, pitch) int32: the top and the left.
    factors: Buffer  # (8, pitch): each corner's weight times the sample's; its fractions; its weight; 1 if it is live.
    pitch: int  # The samples, rounded up to whole vectors.


def samples_scratch(count: int, dtype: torch.dtype) -> Samples:
    pitch = round_up(count, MOST_LANES)
    cells = Scratch(2 * pitch, torch.int32)
    factors = Scratch(_FACTOR_ROWS * pitch, compute_dtype(dtype))
    return Samples(cells, factors, pitch)  # type: ignore[arg-type]


@inline
def locate_samples(
    locations: Buffer,
    weights: Buffer,
    heights: Buffer,
    widths: Buffer,
    count: int,
    samples: Samples,
    for_gradients: bool,
) -> None:
    """Fills `samples` from (count, 2) locations, and from the (count,) weights and sides of each one's map."""
    step = lanes(samples.factors)
    for first in range(0, count, step):
        remaining = count - first
        u, v = load_pairs(locations, first, remaining)
        height = load(heights, first, remaining)
        width = load(widths, first, remaining)
        y = v * height - 0.5
        x = u * width - 0.5
        live = are_live(y, x, height, width) & (height > 0)  # An empty map is 0 × 0, and has no live sample.
        place_samples(samples, first, y, x, load(weights, first, remaining), live, for_gradients)


@inline
def load_pairs(pairs: Buffer, first: int, count: int) -> tuple[Vector, Vector]:
    """A vector of each column of (…, 2) pairs, from the row `first` on. At most `count` rows are read."""
    step = lanes(pairs)
    first_pairs = load(pairs, 2 * first, 2 * count)
    # Even a load of no lanes would wait for its cache line.
    last_pairs = load(pairs, 2 * first + step, 2 * count - step) if 2 * count > step else splat(pairs, 0.0)
    return deinterleave(first_pairs, last_pairs)


@inline
def place_samples(
    samples: Samples, first: int, y: Vector, x: Vector, weight: Vector, live: Vector, for_gradients: bool
) -> None:
    """Fills a vector of columns from `first` on, for samples at (y, x) in pixels. Only gradients need all the rows."""
    factors = samples.factors
    pitch = samples.pitch
    one = splat(factors, 1.0)
    y = where(live, y, _DEAD_Y)
    x = where(live, x, _DEAD_X)
    weight = where(live, weight, 0.0)

    down = y - floor(y)
    across = x - floor(x)
    upper = (one - down) * weight
    lower = down * weight
    store(samples.cells, first, floor(y))
    store(samples.cells, pitch + first, floor(x))
    store(factors, _TOP_LEFT * pitch + first, upper * (one - across))
    store(factors, _TOP_RIGHT * pitch + first, upper * across)
    store(factors, _BOTTOM_LEFT * pitch + first, lower * (one - across))
    store(factors, _BOTTOM_RIGHT * pitch + first, lower * across)
    if for_gradients:
        store(factors, _DOWN * pitch + first, down)
        store(factors, _ACROSS * pitch + first, across)
        store(factors, _WEIGHT * pitch + first, weight)
        store(factors, _LIVE * pitch + first, where(live, one, 0.0))


@inline
def cell_of(samples: Samples, sample: int) -> tuple[int, int]:
    """Its top and its left."""
    return samples.cells[sample], samples.cells[samples.pitch + sample]


@inline
def corners_of(samples: Samples, sample: int, origin: Buffer, line: int, depth: int) -> Corners:
    """`origin` is the pixel (0, 0) of a padded copy, whose lines are `line` elements apart."""
    top, left = cell_of(samples, sample)
    upper = origin + (top * line + left * depth)
    lower = upper + line
    return upper, upper + depth, lower, lower + depth


@inline
def corner_weights_of(samples: Samples, sample: int) -> Weights:
    """They include the sample's own weight."""
    return (
        _factor(samples, _TOP_LEFT, sample),
        _factor(samples, _TOP_RIGHT, sample),
        _factor(samples, _BOTTOM_LEFT, sample),
        _factor(samples, _BOTTOM_RIGHT, sample),
    )


@inline
def load_factors(samples: Samples, first: int) -> tuple[Vector, Vector, Vector, Vector]:
    """For a vector of samples from `first` on: how far down and across each lies, its weight, and if it is live."""
    column = samples.factors + first
    down = load(column, _DOWN * samples.pitch)
    across = load(column, _ACROSS * samples.pitch)
    return down, across, load(column, _WEIGHT * samples.pitch), load(column, _LIVE * samples.pitch) > 0


@inline
def _factor(samples: Samples, row: int, sample: int) -> float:
    column = samples.factors + sample
    return column[row * samples.pitch]
