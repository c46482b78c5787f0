from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.bilinear import blend, derivatives, spread_gradient
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.vector import Buffer, clear, lanes, load, splat, store, sum_lanes
from driveops.ops.attention.cpu_frames import (
    Landings,
    add_frame,
    corners_of,
    details_of,
    fetch_later,
    fill_frame,
    frame_size,
    frame_sizes,
    frame_width,
    land,
    landing_scratch,
    weights_of,
)
from driveops.ops.attention.plan import plan_maps, plan_queries
from driveops.ops.attention.sizes import Sizes, measure
from driveops.ops.feature_maps.cpu import coordinate_gradients, read_map, readable
from driveops.ops.feature_maps.tables import read_maps


class Inputs(NamedTuple):
    value: Buffer
    table: Buffer
    sides: Buffer  # (2, L·P): the height and the width of each sample's map.
    locations: Buffer
    weights: Buffer
    width: int  # Channels of a frame.


def deformable_attention(
    output: Tensor, value: Tensor, spatial_shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor
) -> None:
    s = measure(value, spatial_shapes, level_starts, locations, weights)
    table = read_maps(spatial_shapes, level_starts, s.rows).table
    inputs = _inputs(s, value, table, readable(locations, value), readable(weights, value))
    frames = Scratch(sum(frame_sizes(table, inputs.width)), compute_dtype(value.dtype))
    plan, landings = plan_queries(s, settings.current_platform()), landing_scratch(s.levels * s.points, value.dtype)
    _attend(plan, s, inputs, output, frames, landings)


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
    inputs = _inputs(s, value, maps.table, locations, weights)
    frame = Scratch(max(frame_sizes(maps.table, inputs.width), default=0), dtype)
    scratch = (frame, frame, Scratch(inputs.width, dtype), landing_scratch(s.points, dtype))
    with (
        layout.filling(torch.empty(0, dtype=dtype, device="cpu") if grad_value is None else grad_value, dtype) as sums,
        coordinate_gradients(locations, weights, grad_locations, grad_weights) as by_sample,
    ):
        _differentiate(plan, s, inputs, grad, *by_sample, grad_value is not None, layout.zero(sums), *scratch)


def _inputs(s: Sizes, value: Tensor, table: Sequence[int], locations: Tensor, weights: Tensor) -> Inputs:
    heights_then_widths = torch.tensor([*table[::4], *table[1::4]], dtype=compute_dtype(value.dtype), device="cpu")
    sides = heights_then_widths.repeat_interleave(s.points)
    return Inputs(value.contiguous(), table, sides, locations, weights, frame_width(s, value.dtype))  # type: ignore[arg-type]


@inline
def _land(s: Sizes, inputs: Inputs, first: int, within: int, count: int, landings: Landings) -> None:
    """`count` samples from `first`, which is number `within` of its head's L·P."""
    per_head, locations, weights = s.levels * s.points, inputs.locations + 2 * first, inputs.weights + first
    fetch_later(locations, 2 * s.heads * per_head, 2 * count)
    fetch_later(weights, s.heads * per_head, count)
    land(locations, weights, inputs.sides + within, inputs.sides + (per_head + within), count, landings)


@kernel
def _attend(share: Share, s: Sizes, inputs: Inputs, output: Buffer, frames: Buffer, landings: Landings) -> None:
    pitch, per_head, width, step = s.heads * s.channels, s.levels * s.points, inputs.width, lanes(frames)
    unit = share.start
    while unit < share.stop:
        pyramid, first_query = divmod(unit, s.queries)
        batch, head = divmod(pyramid, s.heads)
        count, frame = min(share.stop - unit, s.queries - first_query), frames
        for level in range(s.levels):
            map = read_map(inputs.table, level)
            fill_frame(s, inputs.value + (batch * s.rows * pitch + head * s.channels), map, width, frame)
            frame = frame + frame_size(map, width)
        for query in range(batch * s.queries + first_query, batch * s.queries + first_query + count):
            _land(s, inputs, (query * s.heads + head) * per_head, 0, per_head, landings)
            into, i = output + (query * pitch + head * s.channels), 0
            fetch_later(into, pitch, s.channels)
            while i + 4 * step <= width:
                _sum_samples(s, inputs, landings, frames + i, True, into + i, s.channels - i)
                i += 4 * step
            while i < width:
                _sum_samples(s, inputs, landings, frames + i, False, into + i, s.channels - i)
                i += step
        unit += count


@inline
def _sum_samples(
    s: Sizes, inputs: Inputs, landings: Landings, frame: Buffer, four: bool, into: Buffer, count: int
) -> None:
    """One vector of channels, or four, of which at most `count` channels are stored."""
    step = lanes(frame)
    a = b = c = d = splat(frame, 0.0)
    for level in range(s.levels):
        map = read_map(inputs.table, level)
        for sample in range(level * s.points, (level + 1) * s.points):
            corners, weights = corners_of(landings, sample, frame, map, inputs.width), weights_of(landings, sample)
            a += blend(corners, weights, 0, step)
            if four:
                b += blend(corners, weights, step, step)
                c += blend(corners, weights, 2 * step, step)
                d += blend(corners, weights, 3 * step, step)
        frame = frame + frame_size(map, inputs.width)
    store(into, 0, a, count)
    if four:
        store(into, step, b)
        store(into, 2 * step, c)
        store(into, 3 * step, d, count - 3 * step)


@kernel
def _differentiate(
    share: Share,
    s: Sizes,
    inputs: Inputs,
    grad: Buffer,
    grad_locations: Buffer,
    grad_weights: Buffer,
    spreads: int,
    grad_value: Buffer,
    frame: Buffer,
    grad_frame: Buffer,
    incoming: Buffer,
    landings: Landings,
) -> None:
    """`grad_value` starts as zeros, and is not touched unless `spreads`."""
    pitch, per_query, step = s.heads * s.channels, s.heads * s.levels * s.points, lanes(frame)
    width = inputs.width // step * step  # As it is. This shows the compiler that no loop has a tail.
    for unit in range(share.start, share.stop):
        batch, within = divmod(unit, s.heads * s.levels)
        head, level = divmod(within, s.levels)
        map, pyramid = read_map(inputs.table, level), batch * s.rows * pitch + head * s.channels
        fill_frame(s, inputs.value + pyramid, map, width, frame)
        clear(grad_frame, frame_size(map, width) * spreads)
        for query in range(batch * s.queries, (batch + 1) * s.queries):
            first, row = query * per_query + within * s.points, grad + (query * pitch + head * s.channels)
            by_location, by_weight = grad_locations + 2 * first, grad_weights + first
            fetch_later(row, pitch, s.channels)
            fetch_later(by_location, 2 * per_query, 2 * s.points)
            fetch_later(by_weight, per_query, s.points)
            _land(s, inputs, first, level * s.points, s.points, landings)
            for i in range(0, width, step):
                store(incoming, i, load(row, i, s.channels - i))
            for point in range(s.points):
                cell, weight, is_live = details_of(landings, point)
                total, by_y, by_x = derivatives(
                    corners_of(landings, point, frame, map, width), cell, incoming, 0, width
                )
                by_weight[point] = total if is_live else 0
                by_location[2 * point] = sum_lanes(by_x * map.width) * weight if is_live else 0
                by_location[2 * point + 1] = sum_lanes(by_y * map.height) * weight if is_live else 0
            for point in range(s.points if spreads else 0):
                corners = corners_of(landings, point, grad_frame, map, width)
                spread_gradient(corners, weights_of(landings, point), incoming, width)
        if spreads:
            add_frame(s, grad_frame, map, width, grad_value + pyramid)
