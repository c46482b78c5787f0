import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.bilinear import blend, corner_weights, derivatives, is_live, locate, spread_gradient, zero_row
from driveops.cpu.kernel import Scratch, Share, kernel
from driveops.cpu.rows import copy_row, fill_row
from driveops.cpu.vector import Buffer, lanes, load, prefetch, store, sum_lanes
from driveops.ops.attention.plan import plan_maps, plan_queries
from driveops.ops.attention.sizes import Sizes, measure
from driveops.ops.feature_maps.cpu import coordinate_gradients, map_corners, position, read_map, readable
from driveops.ops.feature_maps.tables import read_maps

_LOOK_AHEAD = 4  # Queries


def deformable_attention(
    output: Tensor, value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> None:
    s = measure(value, spatial_shapes, level_starts, locations, weights)
    sampling = (
        read_maps(spatial_shapes, level_starts, s.rows).table,
        readable(locations, value),
        readable(weights, value),
    )
    plan, total = plan_queries(s, settings.current_platform()), Scratch(s.channels + 16, compute_dtype(value.dtype))
    _attend(plan, s, value.contiguous(), *sampling, zero_row(s.channels, value.dtype), output, total)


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
    s, dtype = measure(value, spatial_shapes, level_starts, locations, weights), compute_dtype(value.dtype)
    maps, grad = read_maps(spatial_shapes, level_starts, s.rows), layout.dense(grad, dtype)
    plan = plan_maps(s, maps.overlapping, settings.current_platform())
    locations, weights = readable(locations, value), readable(weights, value)
    inputs = (value.contiguous(), maps.table, locations, weights, zero_row(s.channels, value.dtype), grad)
    with (
        layout.filling(torch.empty(0, dtype=dtype, device="cpu") if grad_value is None else grad_value, dtype) as sums,
        coordinate_gradients(locations, weights, grad_locations, grad_weights) as by_sample,
    ):
        layout.zero(sums)
        _differentiate(plan, s, *inputs, *by_sample, grad_value is not None, sums, Scratch(s.channels, dtype))


@kernel
def _attend(
    share: Share,
    s: Sizes,
    value: Buffer,
    table: Buffer,
    locations: Buffer,
    weights: Buffer,
    zeros: Buffer,
    output: Buffer,
    total: Buffer,
) -> None:
    """`total` has room for whole vectors."""
    pitch, step = s.heads * s.channels, lanes(total)
    whole = s.channels - s.channels % step
    for query in range(share.start, share.stop):
        for head in range(s.heads):
            pyramid = value + (query // s.queries * s.rows * pitch + head * s.channels)
            fill_row(total, 0.0, whole + step)
            for level in range(s.levels):
                map, first = read_map(table, level), ((query * s.heads + head) * s.levels + level) * s.points
                for sample in range(first, first + s.points):
                    y, x = position(locations, sample, map)
                    if not is_live(y, x, map.height, map.width):
                        continue
                    cell = locate(y, x)
                    corners, blending = (
                        map_corners(pyramid, pitch, map, cell, zeros),
                        corner_weights(cell, weights[sample]),
                    )
                    for i in range(0, whole, step):
                        store(total, i, load(total, i) + blend(corners, blending, i, step))
                    if whole < s.channels:
                        store(total, whole, load(total, whole) + blend(corners, blending, whole, s.channels - whole))
            copy_row(total, output + (query * pitch + head * s.channels), s.channels)


@kernel
def _differentiate(
    share: Share,
    s: Sizes,
    value: Buffer,
    table: Buffer,
    locations: Buffer,
    weights: Buffer,
    zeros: Buffer,
    grad: Buffer,
    grad_locations: Buffer,
    grad_weights: Buffer,
    spreads: int,
    grad_value: Buffer,
    discarded: Buffer,
) -> None:
    """`grad_value` starts as zeros, and is not touched unless `spreads`."""
    pitch, per_query = s.heads * s.channels, s.heads * s.levels * s.points
    fill_row(discarded, 0.0, s.channels)
    for unit in range(share.start, share.stop):
        batch, within = divmod(unit, s.heads * s.levels)
        head, map = within // s.levels, read_map(table, within % s.levels)
        pyramid = batch * s.rows * pitch + head * s.channels
        for query in range(batch * s.queries, (batch + 1) * s.queries):
            first, incoming = query * per_query + within * s.points, grad + (query * pitch + head * s.channels)
            # A query's samples lie pages from the last one's, where the processor's prefetcher does not follow.
            soon = first + _LOOK_AHEAD * per_query
            prefetch(locations, 2 * soon)
            prefetch(grad_locations, 2 * soon)
            prefetch(weights, soon)
            prefetch(grad_weights, soon)
            for i in range(0, s.channels, 16):
                prefetch(incoming, _LOOK_AHEAD * pitch + i)
            for sample in range(first, first + s.points):
                y, x = position(locations, sample, map)
                if not is_live(y, x, map.height, map.width):
                    grad_weights[sample] = grad_locations[2 * sample] = grad_locations[2 * sample + 1] = 0.0
                    continue
                cell, weight = locate(y, x), weights[sample]
                corners = map_corners(value + pyramid, pitch, map, cell, zeros)
                grad_weights[sample], by_y, by_x = derivatives(corners, cell, incoming, 0, s.channels)
                grad_locations[2 * sample] = sum_lanes(by_x * map.width) * weight
                grad_locations[2 * sample + 1] = sum_lanes(by_y * map.height) * weight
                if spreads:
                    targets = map_corners(grad_value + pyramid, pitch, map, cell, discarded)
                    spread_gradient(targets, corner_weights(cell, weight), incoming, s.channels)
