import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gradient import unpack
from driveops.gpu import bilinear, layout
from driveops.gpu.kernel import Size, aligned, kernel, load_f32, program
from driveops.ops._shared.feature_maps.gpu import sample_position
from driveops.ops.attention import gpu_plan
from driveops.ops.attention.gpu_gradient import differentiate_sample, value_gradient
from driveops.ops.attention.sizes import Sizes, measure


def deformable_attention(output: Tensor, *arguments: Tensor) -> None:
    sizes = measure(*arguments)
    value, shapes, starts, locations, weights = [each.contiguous() for each in arguments]
    plan = gpu_plan.for_forward(sizes, output.itemsize)
    _attend(plan, *sizes, value, shapes, starts, locations, weights, output)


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
    plan = gpu_plan.for_backward(sizes)
    grad = grad.contiguous()
    with (
        value_gradient(sizes, grad, grad_value) as (value_sums, keys, factors),
        layout.filling(grad_locations) as into_locations,
        layout.filling(grad_weights) as into_weights,
    ):
        _differentiate(
            plan,
            *sizes,
            value.contiguous(),
            spatial_shapes.contiguous(),
            level_starts.contiguous(),
            locations.contiguous(),
            weights.contiguous(),
            grad,
            into_locations,
            into_weights,
            value_sums,
            keys,
            factors,
        )


@kernel
def _attend(
    batch: Size,
    rows: Size,
    heads: Size,
    channels: tl.tensor,
    queries: Size,
    levels: Size,
    points: Size,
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
    """Sums L·P weighted samples of the (B, S, M, D) value into each of HEADS rows of the (B·Q·M, D) output."""
    sizes = Sizes(batch, rows, heads, channels, queries, levels, points)
    head, exists = _heads(sizes, HEADS, INDEX)
    channels = aligned(sizes.channels, STEP)
    pitch = sizes.heads * channels
    for first in range(0, channels, CHANNELS):
        channel = first + tl.arange(0, CHANNELS)[None, :]
        wanted = channel < channels
        head_values = value + head % sizes.heads * channels + channel
        total = tl.zeros((HEADS, CHANNELS), tl.float32)
        for level in range(sizes.levels):
            for point in range(sizes.points):
                sample = (head * sizes.levels + level) * sizes.points + point
                cell, first_row, weight = _locate(
                    sizes, shapes, starts, locations, weights, head, level, sample, exists
                )
                total += weight * bilinear.sample(head_values, wanted, pitch, cell, first_row)
        tl.store(output + head * channels + channel, total, mask=exists & wanted)


@kernel
def _differentiate(
    batch: Size,
    rows: Size,
    heads: Size,
    channels: tl.tensor,
    queries: Size,
    levels: Size,
    points: Size,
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
    """Writes the gradients of the L·P locations and weights of each of HEADS rows of the (B·Q·M, D) `grad`.

    The value's gradient is either added to `grad_value`, or listed in `keys` and `factors` for `sum_links`, with an
    entry for each corner of each sample. Any output may be None.
    """
    sizes = Sizes(batch, rows, heads, channels, queries, levels, points)
    head, exists = _heads(sizes, HEADS, INDEX)
    channels = aligned(sizes.channels, STEP)
    for level in range(sizes.levels):
        for point in range(sizes.points):
            sample = (head * sizes.levels + level) * sizes.points + point
            cell, first_row, weight = _locate(sizes, shapes, starts, locations, weights, head, level, sample, exists)
            product, by_y, by_x = differentiate_sample(
                sizes.heads,
                channels,
                value,
                grad,
                grad_value,
                keys,
                factors,
                head,
                sample,
                cell,
                first_row,
                weight,
                CHANNELS,
            )
            if grad_weights is not None:
                tl.store(grad_weights + sample, product, mask=exists)
            if grad_locations is not None:
                tl.store(grad_locations + 2 * sample, by_x * weight * cell.width, mask=exists)  # x = u·W − ½
                tl.store(grad_locations + 2 * sample + 1, by_y * weight * cell.height, mask=exists)


@triton.jit
def _heads(sizes: Sizes, HEADS: tl.constexpr, INDEX: tl.constexpr) -> tl.tuple:
    """This program's (HEADS, 1) heads, numbered through all B·Q·M, and which of them exist."""
    head = program(INDEX) * HEADS + tl.arange(0, HEADS)[:, None]
    return head, head // sizes.heads // sizes.queries < sizes.batch


@triton.jit
def _locate(
    sizes: Sizes,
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
    u = load_f32(locations + 2 * sample, exists)
    v = load_f32(locations + 2 * sample + 1, exists)
    cell, start = sample_position(shapes, starts, level, sizes.rows, u, v, exists)
    weight = tl.where(cell.live, load_f32(weights + sample, exists), 0.0)
    batch = head // sizes.heads // sizes.queries
    return cell, batch * sizes.rows + start.to(head.dtype), weight
