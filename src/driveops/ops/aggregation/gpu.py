"""Deformable aggregation in Triton.

A view is an index into (B, A, P, M): one key point, as one camera sees it. A sample is an index into (B, A, P, M, L):
one view on one level. A channel block is (GROUPS, WIDTH): some groups, and part of the GROUP_WIDTH channels of each.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gradient import unpack
from driveops.gpu import bilinear, layout
from driveops.gpu.kernel import Size, aligned, kernel, load_f32, program, split
from driveops.gpu.row_lists import blank_entries, find_lists, sort_by_row
from driveops.ops._shared.feature_maps.gpu import sample_position
from driveops.ops.aggregation import gpu_plan
from driveops.ops.aggregation.sizes import Sizes, measure


def deformable_aggregation(output: Tensor, *arguments: Tensor) -> None:
    sizes = measure(*arguments)
    features, shapes, starts, locations, weights = [each.contiguous() for each in arguments]
    plan = gpu_plan.for_anchors(sizes)
    group_width = sizes.channels // sizes.groups
    _aggregate(plan, *sizes, features, shapes, starts, locations, weights, output, GROUP_WIDTH=group_width)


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
    sizes = measure(features, spatial_shapes, level_starts, locations, weights)
    if sizes.channels == 0:  # The kernel would divide by a GROUP_WIDTH of 0, which the compiler may turn into anything.
        for gradient in gradients:
            gradient.zero_()
        return
    plan = gpu_plan.for_views(sizes)
    group_width = sizes.channels // sizes.groups
    rows = sizes.batch * sizes.rows
    weights = weights.contiguous()
    grad = grad.contiguous()

    # The features' gradient is added with atomics; or, to be reproducible, its terms are listed, sorted and summed.
    reproducible = grad_features is not None and torch.are_deterministic_algorithms_enabled()
    keys = factors = None
    if reproducible:
        corners = 4 * plan.programs * sizes.levels
        keys, factors = blank_entries(corners, rows, grad.device)
    with (
        layout.filling(None if reproducible else grad_features, torch.float32) as feature_sums,
        layout.filling(grad_locations) as into_locations,
        layout.filling(grad_weights) as into_weights,
    ):
        _differentiate(
            plan,
            *sizes,
            features.contiguous(),
            spatial_shapes.contiguous(),
            level_starts.contiguous(),
            locations.contiguous(),
            weights,
            grad,
            into_locations,
            into_weights,
            layout.zeroed(feature_sums),
            keys,
            factors,
            GROUP_WIDTH=group_width,
        )
    if keys is not None:
        order, starts = sort_by_row(keys, rows)
        row_plan = gpu_plan.for_rows(sizes)
        with layout.filling(grad_features) as into_features:
            _collect(row_plan, *sizes, order, starts, factors, weights, grad, into_features, GROUP_WIDTH=group_width)


@kernel
def _aggregate(
    batch: Size,
    rows: Size,
    channels: Size,
    anchors: Size,
    points: Size,
    cameras: Size,
    levels: Size,
    groups: tl.tensor,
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
    """Sums one anchor's weighted samples of the (B, S, C) features into a block of its row of the (B, A, C) output.

    LEVELS levels are sampled side by side, since each view is one long wait for memory.
    """
    sizes = Sizes(batch, rows, aligned(channels, GROUP_WIDTH), anchors, points, cameras, levels, groups)
    anchor_and_groups, width_block = split(program(INDEX), tl.cdiv(GROUP_WIDTH, WIDTH))
    anchor, group_block = split(anchor_and_groups, tl.cdiv(sizes.groups, GROUPS))
    group = group_block * GROUPS + tl.arange(0, GROUPS)[:, None]
    channel, wanted = _channels(sizes, group, width_block * WIDTH, GROUP_WIDTH, WIDTH)
    total = tl.zeros((LEVELS, GROUPS, WIDTH), tl.float32)
    for view_of_anchor in range(sizes.points * sizes.cameras):
        view = anchor * sizes.points * sizes.cameras + view_of_anchor
        u, v, visible = _read_view(locations, view)
        if visible:
            for first_level in range(0, sizes.levels, LEVELS):
                level = first_level + tl.arange(0, LEVELS)[:, None, None]
                safe_level = tl.minimum(level, sizes.levels - 1)  # The tables are read without a mask.
                cell, first_row = _locate(sizes, shapes, starts, view, safe_level, u, v, level < sizes.levels)
                sample = view * sizes.levels + level
                weight = load_f32(weights + sample * sizes.groups + group, cell.live & (group < sizes.groups))
                total += weight * bilinear.sample(features + channel, wanted, sizes.channels, cell, first_row)
    tl.store(output + anchor * sizes.channels + channel, tl.sum(total, axis=0), mask=wanted)


@kernel
def _differentiate(
    batch: Size,
    rows: Size,
    channels: Size,
    anchors: Size,
    points: Size,
    cameras: Size,
    levels: Size,
    groups: tl.tensor,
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
    """Writes the gradients of one view's location and (L, G) weights, from its anchor's row of the (B, A, C) `grad`.

    The features' gradient is either added to `grad_features`, or listed in `keys` and `factors` for `_collect`, with an
    entry for each corner of each sample. Any output may be None.
    """
    sizes = Sizes(batch, rows, aligned(channels, GROUP_WIDTH), anchors, points, cameras, levels, groups)
    view = program(INDEX)
    u, v, visible = _read_view(locations, view)
    grad_row = grad + view // (sizes.points * sizes.cameras) * sizes.channels
    pitch = sizes.channels
    grad_u = tl.zeros((GROUPS, WIDTH), tl.float32)
    grad_v = tl.zeros((GROUPS, WIDTH), tl.float32)
    for level in range(sizes.levels):
        cell, first_row = _locate(sizes, shapes, starts, view, level, u, v, visible)
        sample = view * sizes.levels + level
        if keys is not None:
            bilinear.record_corners(keys, factors, sample, cell, first_row, scale=1.0)
        for first_group in range(0, sizes.groups, GROUPS):
            group = first_group + tl.arange(0, GROUPS)[:, None]
            weight_index = sample * sizes.groups + group
            grad_weight = tl.zeros((GROUPS, 1), tl.float32)
            if cell.live:
                weight = load_f32(weights + weight_index, group < sizes.groups)
                for first in range(0, GROUP_WIDTH, WIDTH):
                    channel, wanted = _channels(sizes, group, first, GROUP_WIDTH, WIDTH)
                    incoming = load_f32(grad_row + channel, wanted)
                    if grad_features is not None:
                        into = grad_features + channel
                        bilinear.spread_gradient(into, wanted, pitch, cell, first_row, incoming * weight)
                    sampled, slope_y, slope_x = bilinear.derivatives(features + channel, wanted, pitch, cell, first_row)
                    grad_weight += tl.sum(sampled * incoming, axis=1, keep_dims=True)
                    grad_u += slope_x * incoming * weight * cell.width  # x = u·W − ½
                    grad_v += slope_y * incoming * weight * cell.height
            if grad_weights is not None:
                tl.store(grad_weights + weight_index, grad_weight, mask=group < sizes.groups)
    if grad_locations is not None:
        tl.store(grad_locations + 2 * view, tl.sum(grad_u))
        tl.store(grad_locations + 2 * view + 1, tl.sum(grad_v))


@kernel
def _collect(
    batch: Size,
    rows: Size,
    channels: Size,
    anchors: Size,
    points: Size,
    cameras: Size,
    levels: Size,
    groups: tl.tensor,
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
    """Writes a block of the (B·S, C) gradient of the features: each row sums the entries that were sorted to it."""
    sizes = Sizes(batch, rows, aligned(channels, GROUP_WIDTH), anchors, points, cameras, levels, groups)
    row_block, channel_block = split(program(INDEX), tl.cdiv(sizes.channels, CHANNELS))
    row = row_block * ROWS + tl.arange(0, ROWS)[:, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    exists = row // sizes.rows < sizes.batch
    start, length, longest = find_lists(starts, row, exists)
    total = tl.zeros((ROWS, CHANNELS), tl.float32)
    for step in range(longest):
        entry = tl.load(order + start + step, mask=step < length, other=0).to(INDEX)
        sample = entry // 4  # Each has an entry for each corner.
        wanted = (step < length) & (channel < sizes.channels)
        weight = load_f32(weights + sample * sizes.groups + channel // GROUP_WIDTH, wanted)
        anchor = sample // sizes.levels // sizes.cameras // sizes.points
        incoming = load_f32(grad + anchor * sizes.channels + channel, wanted)
        corner_weight = load_f32(factors + entry, step < length)
        total += corner_weight * weight * incoming
    tl.store(grad_features + row * sizes.channels + channel, total, mask=exists & (channel < sizes.channels))


@triton.jit
def _channels(
    sizes: Sizes, group: tl.tensor, first: tl.tensor, GROUP_WIDTH: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tuple:
    """A (GROUPS, WIDTH) block of channels, from number `first` of each group on, and which of them exist."""
    within = first + tl.arange(0, WIDTH)[None, :]
    return group * GROUP_WIDTH + within, (group < sizes.groups) & (within < GROUP_WIDTH)


@triton.jit
def _read_view(locations: tl.tensor, view: tl.tensor) -> tl.tuple:
    """Its location, and whether that lies strictly inside the image."""
    u = tl.load(locations + 2 * view).to(tl.float32)
    v = tl.load(locations + 2 * view + 1).to(tl.float32)
    return u, v, (u > 0) & (u < 1) & (v > 0) & (v < 1)


@triton.jit
def _locate(
    sizes: Sizes,
    shapes: tl.tensor,
    starts: tl.tensor,
    view: tl.tensor,
    level: tl.tensor,
    u: tl.tensor,
    v: tl.tensor,
    visible: tl.tensor,
) -> tl.tuple:
    """A view's cell on one level, and that map's first row of all B·S."""
    map_index = view % sizes.cameras * sizes.levels + level
    cell, start = sample_position(shapes, starts, map_index, sizes.rows, u, v, visible)
    batch = view // sizes.cameras // sizes.points // sizes.anchors
    return cell, batch * sizes.rows + start.to(view.dtype)
