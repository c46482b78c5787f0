"""A view is an index into (B, A, P, M): one key point, as one camera sees it. Blocks are (groups, their channels)."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.gradient import unpack
from driveops.gpu import bilinear, layout
from driveops.gpu.kernel import kernel, load_f32, program, split
from driveops.gpu.row_lists import blank_entries, find_lists, sort_by_row
from driveops.ops._shared.feature_maps.gpu import sample_position
from driveops.ops.aggregation import gpu_plan
from driveops.ops.aggregation.sizes import Sizes, measure


def deformable_aggregation(output: Tensor, *arguments: Tensor) -> None:
    s = measure(*arguments)
    plan = gpu_plan.for_anchors(platform_of(output.device), s)
    _aggregate(plan, s, *(each.contiguous() for each in arguments), output, GROUP_WIDTH=s.channels // s.groups)


def deformable_aggregation_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    spatial_shapes: Tensor,
    level_starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    needed: list[bool],
) -> None:
    grad_features, grad_locations, grad_weights = unpack(gradients, needed)
    arguments = [each.contiguous() for each in (features, spatial_shapes, level_starts, locations, weights)]
    s, platform, grad = measure(*arguments), platform_of(grad.device), grad.contiguous()
    plan, width, rows = gpu_plan.for_views(platform, s), s.channels // s.groups, s.batch * s.rows
    in_order = grad_features is not None and torch.are_deterministic_algorithms_enabled()
    keys, factors = blank_entries(4 * plan.programs * s.levels, rows, grad.device) if in_order else (None, None)
    with (
        layout.filling(None if in_order else grad_features, torch.float32) as sums,
        layout.filling(grad_locations) as by_location,
        layout.filling(grad_weights) as by_weight,
    ):
        results = (by_location, by_weight, layout.zeroed(sums), keys, factors)
        _differentiate(plan, s, *arguments, grad, *results, GROUP_WIDTH=width)
    if keys is not None:
        with layout.filling(grad_features) as into:
            lists = (*sort_by_row(keys, rows), factors)
            _collect(gpu_plan.for_rows(platform, s), s, *lists, arguments[4], grad, into, GROUP_WIDTH=width)


@kernel
def _aggregate(
    s: Sizes,
    features: tl.tensor,
    shapes: tl.tensor,
    starts: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    GROUP_WIDTH: tl.constexpr,
    LEVELS: tl.constexpr,
    GROUPS: tl.constexpr,
    WIDTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Levels are sampled side by side, since each view is one long wait for memory."""
    rest, width_block = split(program(INDEX), tl.cdiv(GROUP_WIDTH, WIDTH))
    anchor, group_block = split(rest, tl.cdiv(s.groups, GROUPS))
    group = group_block * GROUPS + tl.arange(0, GROUPS)[:, None]
    channel, wanted = _channels(s, group, width_block * WIDTH, GROUP_WIDTH, WIDTH)
    total = tl.zeros((LEVELS, GROUPS, WIDTH), tl.float32)
    for step in range(s.points * s.cameras):
        view = anchor * s.points * s.cameras + step
        u, v, visible = _read_view(locations, view)
        if visible:
            for first in range(0, s.levels, LEVELS):
                level = first + tl.arange(0, LEVELS)[:, None, None]
                cell, first_row = _land(
                    s, shapes, starts, view, tl.minimum(level, s.levels - 1), u, v, level < s.levels
                )
                factor = load_f32(
                    weights + (view * s.levels + level) * s.groups + group, cell.live & (group < s.groups)
                )
                total += factor * bilinear.sample(features + channel, wanted, s.channels, cell, first_row)
    tl.store(output + anchor * s.channels + channel, tl.sum(total, axis=0), mask=wanted)


@kernel
def _differentiate(
    s: Sizes,
    features: tl.tensor,
    shapes: tl.tensor,
    starts: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    grad: tl.tensor,
    grad_locations: tl.tensor,
    grad_weights: tl.tensor,
    grad_features: tl.tensor,
    keys: tl.tensor,
    factors: tl.tensor,
    GROUP_WIDTH: tl.constexpr,
    GROUPS: tl.constexpr,
    WIDTH: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """A program owns a view's location and weight gradients. Any output may be None."""
    view = program(INDEX)
    u, v, visible = _read_view(locations, view)
    incoming = grad + view // (s.points * s.cameras) * s.channels
    by_u, by_v = tl.zeros((GROUPS, WIDTH), tl.float32), tl.zeros((GROUPS, WIDTH), tl.float32)
    for level in range(s.levels):
        cell, first_row = _land(s, shapes, starts, view, level, u, v, visible)
        if keys is not None:
            bilinear.file_corners(keys, factors, view * s.levels + level, cell, first_row, 1.0)
        for first_group in range(0, s.groups, GROUPS):
            group = first_group + tl.arange(0, GROUPS)[:, None]
            at, by_weight = (view * s.levels + level) * s.groups + group, tl.zeros((GROUPS, 1), tl.float32)
            if cell.live:
                factor = load_f32(weights + at, group < s.groups)
                for first in range(0, GROUP_WIDTH, WIDTH):
                    channel, wanted = _channels(s, group, first, GROUP_WIDTH, WIDTH)
                    g = load_f32(incoming + channel, wanted)
                    if grad_features is not None:
                        bilinear.spread_gradient(
                            grad_features + channel, wanted, s.channels, cell, first_row, g * factor
                        )
                    value, by_y, by_x = bilinear.derivatives(features + channel, wanted, s.channels, cell, first_row)
                    by_weight += tl.sum(value * g, axis=1, keep_dims=True)
                    by_u, by_v = by_u + by_x * g * factor * cell.width, by_v + by_y * g * factor * cell.height
            if grad_weights is not None:
                tl.store(grad_weights + at, by_weight, mask=group < s.groups)
    if grad_locations is not None:
        tl.store(grad_locations + 2 * view, tl.sum(by_u))
        tl.store(grad_locations + 2 * view + 1, tl.sum(by_v))


@kernel
def _collect(
    s: Sizes,
    order: tl.tensor,
    starts: tl.tensor,
    factors: tl.tensor,
    weights: tl.tensor,
    grad: tl.tensor,
    grad_features: tl.tensor,
    GROUP_WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The reproducible gradient of the features."""
    row_block, channel_block = split(program(INDEX), tl.cdiv(s.channels, CHANNELS))
    row = row_block * ROWS + tl.arange(0, ROWS)[:, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    exists = row // s.rows < s.batch
    start, length, longest = find_lists(starts, row, exists)
    total = tl.zeros((ROWS, CHANNELS), tl.float32)
    for step in range(longest):
        entry = tl.load(order + start + step, mask=step < length, other=0).to(INDEX)
        sample, wanted = entry // 4, (step < length) & (channel < s.channels)
        factor = load_f32(weights + sample * s.groups + channel // GROUP_WIDTH, wanted)
        incoming = load_f32(grad + sample // s.levels // s.cameras // s.points * s.channels + channel, wanted)
        total += load_f32(factors + entry, step < length) * factor * incoming
    tl.store(grad_features + row * s.channels + channel, total, mask=exists & (channel < s.channels))


@triton.jit
def _channels(s: Sizes, group: tl.tensor, first: tl.tensor, GROUP_WIDTH: tl.constexpr, WIDTH: tl.constexpr) -> tl.tuple:
    within = first + tl.arange(0, WIDTH)[None, :]
    return group * GROUP_WIDTH + within, (group < s.groups) & (within < GROUP_WIDTH)


@triton.jit
def _read_view(locations: tl.tensor, view: tl.tensor) -> tl.tuple:
    u, v = tl.load(locations + 2 * view).to(tl.float32), tl.load(locations + 2 * view + 1).to(tl.float32)
    return u, v, (u > 0) & (u < 1) & (v > 0) & (v < 1)


@triton.jit
def _land(
    s: Sizes,
    shapes: tl.tensor,
    starts: tl.tensor,
    view: tl.tensor,
    level: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    visible: tl.tensor,
) -> tl.tuple:
    """A view's cell on one level, and that map's first row of all B·S."""
    cell, start = sample_position(shapes, starts, view % s.cameras * s.levels + level, s.rows, u, v, visible)
    return cell, view // s.cameras // s.points // s.anchors * s.rows + start.to(view.dtype)
