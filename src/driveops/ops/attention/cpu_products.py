"""The gradients of K samples' positions and weights, from the products of the incoming gradient with their corners.

A head has few channels, so adding up each product's lanes by itself would cost more than all the rest. Instead,
neighbouring lanes are added for all the products together, until each has one lane. What follows is then done for a
vector of samples at a time.
"""

import torch

from driveops.core.plan import MOST_LANES, round_up
from driveops.core.tensors import compute_dtype
from driveops.cpu.bilinear import Corners, corner_products
from driveops.cpu.kernel import Scratch, inline
from driveops.cpu.vector import Buffer, Vector, deinterleave, fma, interleave, lanes, load, splat, store, where
from driveops.ops.attention.cpu_samples import Samples, load_factors

CORNERS = 4


def products_scratch(count: int, dtype: torch.dtype) -> Scratch:
    return Scratch(round_up(count, MOST_LANES) * MOST_LANES, compute_dtype(dtype))


@inline
def note_products(products: Buffer, sample: int, corners: Corners, grad: Buffer, channels: int) -> None:
    """Fills one sample of the (K, 4, terms) `products`, whose sums over the last axis are Σ grad·corner."""
    top_left, top_right, bottom_left, bottom_right = corner_products(corners, grad, 0, channels)
    upper = _add_neighbours(top_left, top_right)
    lower = _add_neighbours(bottom_left, bottom_right)
    step = lanes(products)
    if step >= CORNERS:
        store(products, sample * step, _add_neighbours(upper, lower))
    else:  # With two lanes, each corner is down to one term already.
        store(products, sample * CORNERS, upper)
        store(products, sample * CORNERS + step, lower)


@inline
def write_gradients(
    products: Buffer,
    samples: Samples,
    column: int,
    scale_y: Vector | float,
    scale_x: Vector | float,
    grad_positions: Buffer,
    grad_weights: Buffer,
    count: int,
) -> None:
    """Writes (x, y) and weight gradients for a vector of samples from `column` on, or for `count` if that is fewer.

    `products` is their (samples, 4), from `add_terms`. The scales are the pixels in one unit of a position.
    """
    step = lanes(products)
    one = splat(products, 1.0)
    early_lefts, early_rights = deinterleave(load(products, 0), load(products, step))
    late_lefts, late_rights = deinterleave(load(products, 2 * step), load(products, 3 * step))
    top_left, bottom_left = deinterleave(early_lefts, late_lefts)
    top_right, bottom_right = deinterleave(early_rights, late_rights)

    down, across, weight, live = load_factors(samples, column)
    upper = fma(top_right, across, top_left * (one - across))
    lower = fma(bottom_right, across, bottom_left * (one - across))
    product = fma(lower, down, upper * (one - down))
    slope_y = lower - upper
    slope_x = fma(bottom_right - bottom_left, down, (top_right - top_left) * (one - down))
    by_y = where(live, slope_y * weight * scale_y, 0.0)
    by_x = where(live, slope_x * weight * scale_x, 0.0)
    store(grad_weights, 0, where(live, product, 0.0), count)
    store(grad_positions, 0, interleave(by_x, by_y), 2 * count)


@inline
def add_terms(products: Buffer, count: int) -> None:
    """From (K, 4, terms) to (K, 4), in place. What lies beyond the samples stays in lanes of its own."""
    step = lanes(products)
    for terms in (4, 2):  # A vector has at most 16 lanes.
        if terms * CORNERS <= step:
            for half in range(0, count * CORNERS * terms // 2, step):
                store(products, half, _add_neighbours(load(products, 2 * half), load(products, 2 * half + step)))


@inline
def _add_neighbours(first: Vector, second: Vector) -> Vector:
    """The sums of lanes 0 and 1, 2 and 3 and so on, of two vectors laid end to end."""
    even, odd = deinterleave(first, second)
    return even + odd
