import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.gradient import unpack
from driveops.gpu import bilinear, layout
from driveops.gpu.kernel import aligned, kernel, load_f32, program
from driveops.gpu.row_lists import blank_entries
from driveops.ops._shared.feature_maps.gpu import sample_position
from driveops.ops._shared.links.gpu import sum_links
from driveops.ops.attention import gpu_plan
from driveops.ops.attention.sizes import Sizes, measure

_PER_THREAD = 4  # In the backward pass: as many f32 as one atomic addition takes.


def deformable_attention(output: Tensor, *arguments: Tensor) -> None:
    s = measure(*arguments)
    plan = gpu_plan.for_heads(platform_of(output.device), s, 16 // output.itemsize)
    _attend(plan, s, *[each.contiguous() for each in arguments], output)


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
    arguments = [each.contiguous() for each in (value, spatial_shapes, level_starts, locations, weights)]
    s, grad = measure(*arguments), grad.contiguous()
    plan, rows = gpu_plan.for_heads(platform_of(grad.device), s, _PER_THREAD), s.batch * s.rows * s.heads
    in_order = grad_value is not None and torch.are_deterministic_algorithms_enabled()
    keys, factors = blank_entries(4 * weights.numel(), rows, grad.device) if in_order else (None, None)
    with (
        layout.filling(None if in_order else grad_value, torch.float32) as sums,
        layout.filling(grad_locations) as by_location,
        layout.filling(grad_weights) as by_weight,
    ):
        _differentiate(plan, s, *arguments, grad, by_location, by_weight, layout.zeroed(sums), keys, factors)
    with layout.filling(grad_value if in_order else None) as into:
        if into is not None:
            by_head = grad.view(s.batch * s.queries * s.heads, s.channels)
            sum_links(into.view(rows, s.channels), by_head, factors, None, keys, None, None, rows)


@kernel
def _attend(
    s: Sizes,
    value: tl.tensor,
    shapes: tl.tensor,
    starts: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    head, exists = _heads(s, HEADS, INDEX)
    width = aligned(s.channels, STEP)
    for first in range(0, width, CHANNELS):
        channel, total = first + tl.arange(0, CHANNELS)[None, :], tl.zeros((HEADS, CHANNELS), tl.float32)
        channels = value + head % s.heads * width + channel
        for level in range(s.levels):
            for point in range(s.points):
                sample = (head * s.levels + level) * s.points + point
                cell, first_row, weight = _land(s, shapes, starts, locations, weights, head, level, sample, exists)
                total += weight * bilinear.sample(channels, channel < width, s.heads * width, cell, first_row)
        tl.store(output + head * width + channel, total, mask=exists & (channel < width))


@kernel
def _differentiate(
    s: Sizes,
    value: tl.tensor,
    shapes: tl.tensor,
    starts: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    grad: tl.tensor,
    grad_locations: tl.tensor,
    grad_weights: tl.tensor,
    grad_value: tl.tensor,
    keys: tl.tensor,
    factors: tl.tensor,
    HEADS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Any output may be None. The value's gradient is either added to `grad_value`, or filed as links."""
    head, exists = _heads(s, HEADS, INDEX)
    width = aligned(s.channels, STEP)
    for level in range(s.levels):
        for point in range(s.points):
            sample = (head * s.levels + level) * s.points + point
            cell, first_row, weight = _land(s, shapes, starts, locations, weights, head, level, sample, exists)
            if keys is not None:
                bilinear.file_corners(keys, factors, sample, cell, first_row, weight, s.heads, head % s.heads)
            by_weight = tl.zeros((HEADS, 1), tl.float32)
            by_y, by_x = by_weight, by_weight
            for first in range(0, width, CHANNELS):
                channel = first + tl.arange(0, CHANNELS)[None, :]
                wanted, at, pitch = channel < width, head % s.heads * width + channel, s.heads * width
                incoming = load_f32(grad + head * width + channel, wanted & cell.live)
                if grad_value is not None:
                    bilinear.spread_gradient(grad_value + at, wanted, pitch, cell, first_row, incoming * weight)
                sampled, slope_y, slope_x = bilinear.derivatives(value + at, wanted, pitch, cell, first_row)
                by_weight += tl.sum(sampled * incoming, axis=1, keep_dims=True)
                by_y += tl.sum(slope_y * incoming, axis=1, keep_dims=True)
                by_x += tl.sum(slope_x * incoming, axis=1, keep_dims=True)
            if grad_weights is not None:
                tl.store(grad_weights + sample, by_weight, mask=exists)
            if grad_locations is not None:
                tl.store(grad_locations + 2 * sample, by_x * weight * cell.width, mask=exists)
                tl.store(grad_locations + 2 * sample + 1, by_y * weight * cell.height, mask=exists)


@triton.jit
def _heads(s: Sizes, HEADS: tl.constexpr, INDEX: tl.constexpr) -> tl.tuple:
    head = program(INDEX) * HEADS + tl.arange(0, HEADS)[:, None]
    return head, head // s.heads // s.queries < s.batch


@triton.jit
def _land(
    s: Sizes,
    shapes: tl.tensor,
    starts: tl.tensor,
    locations: tl.tensor,
    weights: tl.tensor,
    head: tl.tensor,
    level: tl.tensor,
    sample: tl.tensor,
    exists: tl.tensor,
) -> tl.tuple:
    """The samples' cells, their maps' first rows of all B·S, and their weights."""
    u, v = load_f32(locations + 2 * sample, exists), load_f32(locations + 2 * sample + 1, exists)
    cell, start = sample_position(shapes, starts, level, s.rows, u, v, exists)
    weight = tl.where(cell.live, load_f32(weights + sample, exists), 0.0)
    return cell, head // s.heads // s.queries * s.rows + start.to(head.dtype), weight
