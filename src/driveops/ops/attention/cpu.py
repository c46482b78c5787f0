"""A core works on one head at a time: it makes padded copies of the head's maps, then samples them for each query."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.constants import constant_floats
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.bilinear import blend, spread_gradient
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.rows import prefetch_row
from driveops.cpu.vector import Buffer, clear, lanes, load, prefetch, splat, store
from driveops.ops._shared.feature_maps.cpu import coordinate_gradients, read_map, readable
from driveops.ops._shared.feature_maps.tables import heights_and_widths, read_maps
from driveops.ops.attention.cpu_order import QUERIES_AHEAD, order_queries, order_scratch
from driveops.ops.attention.cpu_padding import copy_padded, padded_depth, padded_sizes, place_copies, read_place, unpad
from driveops.ops.attention.cpu_products import CORNERS, add_terms, note_products, products_scratch, write_gradients
from driveops.ops.attention.cpu_samples import (
    Samples,
    corner_weights_of,
    corners_of,
    locate_samples,
    samples_scratch,
)
from driveops.ops.attention.plan import plan_maps, plan_queries
from driveops.ops.attention.sizes import Sizes, measure

_USUAL_DEPTH = 32  # As a constant, it lets the compiler unroll the loops over channels, whose upkeep is costly.


class Inputs(NamedTuple):
    value: Buffer  # (B, S, M, D)
    table: Buffer  # Of the L maps, for `read_map`.
    places: Buffer  # Of their padded copies, for `read_place`.
    sides: Buffer  # (2, L·P): the height and the width of each sample's map.
    locations: Buffer  # (B, Q, M, L, P, 2)
    weights: Buffer  # (B, Q, M, L, P)
    depth: int  # The channels of a padded map.


class Gradients(NamedTuple):
    value: Buffer  # (B, S, M, D)
    locations: Buffer  # (B, Q, M, L, P, 2)
    weights: Buffer  # (B, Q, M, L, P)
    needs_value: bool
    adds_value: bool  # Whether `value` starts as zeros and is added to.


class GradientScratch(NamedTuple):
    padded: Buffer  # The maps of one head.
    grad_padded: Buffer  # Their gradients.
    incoming: Buffer  # (depth,): one query's part of the output's gradient.
    samples: Samples  # That query's samples on those maps.
    products: Buffer  # For `note_products`.
    order: Buffer  # For `order_queries`.


def deformable_attention(
    output: Tensor, value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> None:
    sizes = measure(value, spatial_shapes, level_starts, locations, weights)
    table = read_maps(spatial_shapes, level_starts, sizes.rows).table
    inputs = _inputs(sizes, value, table, readable(locations, value), readable(weights, value))
    padded_maps = Scratch(sum(padded_sizes(table, inputs.depth)), compute_dtype(value.dtype))
    samples = samples_scratch(sizes.levels * sizes.points, value.dtype)
    plan = plan_queries(sizes, settings.current_platform())
    _attend(plan, sizes, inputs, output, padded_maps, samples, order_scratch(sizes))


def deformable_attention_backward(
    gradients: list[Tensor],
    grad: Tensor,
    value: Tensor,
    spatial_shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    needed: list[bool],
) -> None:
    grad_value, grad_locations, grad_weights = unpack(gradients, needed)
    sizes = measure(value, spatial_shapes, level_starts, locations, weights)
    maps = read_maps(spatial_shapes, level_starts, sizes.rows)
    plan = plan_maps(sizes, maps.overlapping, settings.current_platform())

    dtype = compute_dtype(value.dtype)
    grad = layout.dense(grad, dtype)
    locations = readable(locations, value)
    weights = readable(weights, value)
    inputs = _inputs(sizes, value, maps.table, locations, weights)
    padded_maps = Scratch(sum(padded_sizes(maps.table, inputs.depth)), dtype)
    count = sizes.levels * sizes.points
    scratch = GradientScratch(
        padded_maps,  # type: ignore[arg-type]
        padded_maps,  # type: ignore[arg-type]
        Scratch(inputs.depth, dtype),  # type: ignore[arg-type]
        samples_scratch(count, dtype),
        products_scratch(count, dtype),  # type: ignore[arg-type]
        order_scratch(sizes),  # type: ignore[arg-type]
    )

    needs_value = grad_value is not None
    if grad_value is None:
        grad_value = torch.empty(0, dtype=dtype, device="cpu")
    pixels = sum(height * width for height, width in zip(*heights_and_widths(maps.table), strict=True))
    adds_value = maps.overlapping or pixels != sizes.rows  # Otherwise each row is written exactly once.
    with (
        layout.filling(grad_value, dtype) as into_value,
        coordinate_gradients(locations, weights, grad_locations, grad_weights) as (into_locations, into_weights),
    ):
        if adds_value:
            layout.zero(into_value)
        into = Gradients(into_value, into_locations, into_weights, needs_value, adds_value)  # type: ignore[arg-type]
        _differentiate(plan, sizes, inputs, grad, into, scratch)


def _inputs(sizes: Sizes, value: Tensor, table: Sequence[int], locations: Tensor, weights: Tensor) -> Inputs:
    heights, widths = heights_and_widths(table)
    sides = constant_floats([side for side in (*heights, *widths) for _ in range(sizes.points)], value.dtype)
    depth = padded_depth(sizes.channels, value.dtype)
    return Inputs(value.contiguous(), table, place_copies(table, depth), sides, locations, weights, depth)  # type: ignore[arg-type]


@kernel
def _attend(
    share: Share, sizes: Sizes, inputs: Inputs, output: Buffer, padded_maps: Buffer, samples: Samples, order: Buffer
) -> None:
    """Pads a head's L maps, then sums each query's L·P weighted samples of them into the (B, Q, M, D) output."""
    pitch = sizes.heads * sizes.channels
    samples_per_head = sizes.levels * sizes.points
    depth = inputs.depth
    step = lanes(padded_maps)
    unit = share.start
    while unit < share.stop:
        batch_and_head, first_query = divmod(unit, sizes.queries)
        batch, head = divmod(batch_and_head, sizes.heads)
        queries = min(share.stop - unit, sizes.queries - first_query)

        head_offset = batch * sizes.rows * pitch + head * sizes.channels
        _pad_maps(sizes, inputs, head_offset, (0, sizes.levels), padded_maps)

        first_row = (batch * sizes.queries + first_query) * sizes.heads + head  # Of all B·Q·M.
        order_queries(sizes, inputs.locations + 2 * first_row * samples_per_head, queries, order)
        for turn in range(queries):
            later_row = first_row + order[turn + QUERIES_AHEAD] * sizes.heads
            _prefetch_samples(inputs.locations, inputs.weights, later_row * samples_per_head, samples_per_head)
            prefetch_row(output + later_row * sizes.channels, sizes.channels)

            row = first_row + order[turn] * sizes.heads
            _locate(sizes, inputs, row * samples_per_head, 0, samples_per_head, samples, for_gradients=False)
            into = output + row * sizes.channels
            channel = 0
            while channel + 4 * step <= depth:
                _sum_samples(sizes, inputs, samples, padded_maps, into, channel, vectors=4)
                channel += 4 * step
            if channel + 2 * step <= depth:
                _sum_samples(sizes, inputs, samples, padded_maps, into, channel, vectors=2)
                channel += 2 * step
            if channel < depth:
                _sum_samples(sizes, inputs, samples, padded_maps, into, channel, vectors=1)
        unit += queries


@inline
def _sum_samples(
    sizes: Sizes,
    inputs: Inputs,
    samples: Samples,
    padded_maps: Buffer,
    output: Buffer,
    channel: int,
    vectors: int,
) -> None:
    """Writes 1, 2 or 4 vectors of the (D,) output from `channel` on, which share the look-up of each sample."""
    step = lanes(padded_maps)
    padded = padded_maps + channel
    total0 = total1 = total2 = total3 = splat(padded, 0.0)
    for level in range(sizes.levels):
        _, origin, line = read_place(inputs.places, level)
        for sample in range(level * sizes.points, (level + 1) * sizes.points):
            corners = corners_of(samples, sample, padded + origin, line, inputs.depth)
            weights = corner_weights_of(samples, sample)
            total0 += blend(corners, weights, 0, step)
            if vectors >= 2:
                total1 += blend(corners, weights, step, step)
            if vectors == 4:
                total2 += blend(corners, weights, 2 * step, step)
                total3 += blend(corners, weights, 3 * step, step)
    into = output + channel
    remaining = sizes.channels - channel
    store(into, 0, total0, remaining)
    if vectors >= 2:
        store(into, step, total1, remaining - step)
    if vectors == 4:
        store(into, 2 * step, total2)
        store(into, 3 * step, total3, remaining - 3 * step)


@kernel
def _differentiate(
    share: Share, sizes: Sizes, inputs: Inputs, grad: Buffer, into: Gradients, scratch: GradientScratch
) -> None:
    """Pads those maps of a head that the share has, then differentiates each query's samples of them.

    `grad` is (B, Q, M, D). The locations' and weights' gradients are written. The maps' are summed in padded copies of
    their own, if they are needed.
    """
    pitch = sizes.heads * sizes.channels
    samples_per_head = sizes.levels * sizes.points
    step = lanes(scratch.padded)
    depth = inputs.depth // step * step  # Changes nothing, but shows the compiler that no loop has a tail.
    unit = share.start
    while unit < share.stop:
        batch_and_head, first_level = divmod(unit, sizes.levels)
        batch, head = divmod(batch_and_head, sizes.heads)
        levels = (first_level, min(sizes.levels, first_level + share.stop - unit))
        head_offset = batch * sizes.rows * pitch + head * sizes.channels
        _pad_maps(sizes, inputs, head_offset, levels, scratch.padded)
        if into.needs_value:
            start = read_place(inputs.places, first_level).start
            clear(scratch.grad_padded + start, read_place(inputs.places, levels[1]).start - start)

        first_row = batch * sizes.queries * sizes.heads + head  # Of all B·Q·M.
        order_queries(sizes, inputs.locations + 2 * first_row * samples_per_head, sizes.queries, scratch.order)
        count = (levels[1] - first_level) * sizes.points
        for turn in range(sizes.queries):
            later_row = first_row + scratch.order[turn + QUERIES_AHEAD] * sizes.heads
            later_sample = later_row * samples_per_head + first_level * sizes.points
            prefetch_row(grad + later_row * sizes.channels, sizes.channels)
            _prefetch_samples(inputs.locations, inputs.weights, later_sample, count)
            _prefetch_samples(into.locations, into.weights, later_sample, count)

            row = first_row + scratch.order[turn] * sizes.heads
            first_sample = row * samples_per_head + first_level * sizes.points
            _locate(sizes, inputs, first_sample, first_level, count, scratch.samples, for_gradients=True)
            for channel in range(0, depth, step):
                store(scratch.incoming, channel, load(grad, row * sizes.channels + channel, sizes.channels - channel))
            if depth == _USUAL_DEPTH:
                _visit_corners(sizes, inputs.places, levels, _USUAL_DEPTH, into.needs_value, scratch)
            else:
                _visit_corners(sizes, inputs.places, levels, depth, into.needs_value, scratch)
            _write_sample_gradients(sizes, inputs, first_sample, first_level, count, into, scratch)

        if into.needs_value:
            for level in range(levels[0], levels[1]):
                map = read_map(inputs.table, level)
                grad_padded = scratch.grad_padded + read_place(inputs.places, level).start
                unpad(grad_padded, map, depth, into.value + head_offset, pitch, sizes.channels, into.adds_value)
        unit += levels[1] - first_level


@inline
def _visit_corners(
    sizes: Sizes, places: Buffer, levels: tuple[int, int], depth: int, needs_value: bool, scratch: GradientScratch
) -> None:
    """Notes the products of one query's incoming gradient with its samples' corners, and spreads it to them."""
    samples = scratch.samples
    first = 0
    for level in range(levels[0], levels[1]):
        _, origin, line = read_place(places, level)
        for sample in range(first, first + sizes.points):
            corners = corners_of(samples, sample, scratch.padded + origin, line, depth)
            note_products(scratch.products, sample, corners, scratch.incoming, depth)
            if needs_value:
                corners = corners_of(samples, sample, scratch.grad_padded + origin, line, depth)
                spread_gradient(corners, corner_weights_of(samples, sample), scratch.incoming, depth)
        first += sizes.points


@inline
def _write_sample_gradients(
    sizes: Sizes,
    inputs: Inputs,
    first_sample: int,
    first_level: int,
    count: int,
    into: Gradients,
    scratch: GradientScratch,
) -> None:
    """Those of the locations and weights of the samples that `_locate` was given."""
    heights, widths = _sides(sizes, inputs, first_level)
    add_terms(scratch.products, count)
    for first in range(0, count, lanes(scratch.products)):
        remaining = count - first
        height = load(heights, first, remaining)
        width = load(widths, first, remaining)
        products = scratch.products + first * CORNERS
        locations = into.locations + 2 * (first_sample + first)
        weights = into.weights + (first_sample + first)
        write_gradients(products, scratch.samples, first, height, width, locations, weights, remaining)


@inline
def _pad_maps(sizes: Sizes, inputs: Inputs, head_offset: int, levels: tuple[int, int], padded: Buffer) -> None:
    """Copies a range of a head's maps to their places."""
    pitch = sizes.heads * sizes.channels
    for level in range(levels[0], levels[1]):
        map = read_map(inputs.table, level)
        copy = padded + read_place(inputs.places, level).start
        copy_padded(inputs.value + head_offset, pitch, sizes.channels, map, inputs.depth, copy)


@inline
def _locate(
    sizes: Sizes, inputs: Inputs, first_sample: int, first_level: int, count: int, samples: Samples, for_gradients: bool
) -> None:
    """Locates `count` samples from `first_sample` of all B·Q·M·L·P, which is its head's first on `first_level`."""
    heights, widths = _sides(sizes, inputs, first_level)
    locations = inputs.locations + 2 * first_sample
    locate_samples(locations, inputs.weights + first_sample, heights, widths, count, samples, for_gradients)


@inline
def _sides(sizes: Sizes, inputs: Inputs, first_level: int) -> tuple[Buffer, Buffer]:
    """The heights and the widths for a head's samples, from that level on."""
    heights = inputs.sides + first_level * sizes.points
    return heights, heights + sizes.levels * sizes.points


@inline
def _prefetch_samples(locations: Buffer, weights: Buffer, first_sample: int, count: int) -> None:
    """A head's part of one query lies pages from the last one's, where the processor's prefetcher does not follow."""
    prefetch_row(locations + 2 * first_sample, 2 * count)
    prefetch_row(weights + first_sample, count)
    # A vector that is only partly read still waits for all its cache lines.
    prefetch(locations, 2 * first_sample + max(2 * count, lanes(locations)) - 1)
    prefetch(weights, first_sample + max(count, lanes(weights)) - 1)
