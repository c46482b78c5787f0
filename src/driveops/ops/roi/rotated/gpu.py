"""Samples channels-last rows. The gradient is added with atomics; or, to be reproducible, each pixel collects its own.

The (boxes, C, h, w) output and its gradient are dense, and channels-last or not.
"""

from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from driveops.core.tensors import dense_image, is_channels_last
from driveops.gpu import bilinear, layout
from driveops.gpu.kernel import Size, kernel, load_f32, program, split
from driveops.ops.roi.rotated import gpu_plan
from driveops.ops.roi.rotated.gpu_lattice import describe, load_lattice, locate, may_reach, weigh_pixels


def roi_align_rotated(output: Tensor, features: Tensor, *rest: Any) -> None:
    plan = gpu_plan.for_bins(len(output), output.shape[1], output.shape[2:].numel())
    sizes, constants = _prepare(output, features, *rest)
    _visit_bins(plan, layout.as_rows(features), output, *sizes, **constants, SPREADS=False)


def roi_align_rotated_backward(gradients: list[Tensor], grad: Tensor, features: Tensor, *rest: Any) -> None:
    grad = dense_image(grad, is_channels_last(features))
    sizes, constants = _prepare(grad, features, *rest[:-1])
    for gradient in gradients:
        if torch.are_deterministic_algorithms_enabled():
            with layout.filling_rows(gradient) as rows:
                _collect(gpu_plan.for_pixels(*features.shape), rows, grad, len(grad), *sizes, **constants)
        else:
            plan = gpu_plan.for_bins(len(grad), grad.shape[1], grad.shape[2:].numel())
            with layout.filling_rows(gradient, torch.float32) as rows:
                _visit_bins(plan, layout.zeroed(rows), grad, *sizes, **constants, SPREADS=True)


def _prepare(
    pooled: Tensor,
    features: Tensor,
    boxes: Tensor,
    images: Tensor | None,
    rows: int,
    columns: int,
    samples: int,
    extend_edges: bool,
    any_sides: bool,
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and the constants that both kernels end with."""
    batch, channels, height, width = features.shape
    lattices, images = describe(batch, boxes, images, (rows, columns), samples, any_sides)
    is_last = pooled.is_contiguous(memory_format=torch.channels_last)
    constants = {"PITCH": channels, "CHANNELS_LAST": is_last, "EXTEND_EDGES": extend_edges}
    return (lattices, images, height, width, rows, columns), constants


@kernel
def _visit_bins(
    pixels: tl.tensor,
    pooled: tl.tensor,
    lattices: tl.tensor,
    images: tl.tensor,
    height: Size,
    width: Size,
    rows: Size,
    columns: Size,
    PITCH: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    EXTEND_EDGES: tl.constexpr,
    SPREADS: tl.constexpr,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a block of one box's `pooled` bins from (B·H·W, PITCH) `pixels`; or, if it SPREADS, adds them to those."""
    bins = rows * columns
    box_and_bins, channel_block = split(program(INDEX), tl.cdiv(PITCH, CHANNELS))
    index, bin_block = split(box_and_bins, tl.cdiv(bins, BINS))
    place = bin_block * BINS + tl.arange(0, BINS)[:, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    row, column = split(place, columns)
    wanted = (place < bins) & (channel < PITCH)
    in_pooled = pooled + index * bins * PITCH + (place * PITCH + channel if CHANNELS_LAST else channel * bins + place)

    box = load_lattice(lattices, index)
    first_pixel = tl.load(images + index).to(INDEX) * height * width
    samples = box.samples_x * box.samples_y
    share_of_bin = 1.0 / tl.maximum(samples, 1)
    values = load_f32(in_pooled, wanted) * share_of_bin if SPREADS else tl.zeros((BINS, CHANNELS), tl.float32)
    for sample in range(samples):
        i, j = split(sample, box.samples_x)
        cell = locate(
            box, row * box.samples_y + i, column * box.samples_x + j, place < bins, height, width, EXTEND_EDGES
        )
        if SPREADS:
            bilinear.spread_gradient(pixels + channel, wanted, PITCH, cell, first_pixel, values)
        else:
            values += bilinear.sample(pixels + channel, wanted, PITCH, cell, first_pixel) * share_of_bin
    if not SPREADS:
        tl.store(in_pooled, values, mask=wanted)


@kernel
def _collect(
    pixels: tl.tensor,
    grad: tl.tensor,
    boxes: Size,
    lattices: tl.tensor,
    images: tl.tensor,
    height: Size,
    width: Size,
    rows: Size,
    columns: Size,
    PITCH: tl.constexpr,
    CHANNELS_LAST: tl.constexpr,
    EXTEND_EDGES: tl.constexpr,
    SIDE: tl.constexpr,
    CHANNELS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Fills a square of one image's (B·H·W, PITCH) `pixels`, going through the bins of each box that may reach it.

    Listing the terms and sorting them, as other samplers do, would need their number, which the boxes may decide.
    """
    tile, channel_block = split(program(INDEX), tl.cdiv(PITCH, CHANNELS))
    tile_row, tile_x = split(tile, tl.cdiv(width, SIDE))
    image, tile_y = split(tile_row, tl.cdiv(height, SIDE))
    y = tile_y * SIDE + tl.arange(0, SIDE * SIDE)[:, None] // SIDE
    x = tile_x * SIDE + tl.arange(0, SIDE * SIDE)[:, None] % SIDE
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    bins = rows * columns
    total = tl.zeros((SIDE * SIDE, CHANNELS), tl.float32)
    for index in range(boxes):
        if tl.load(images + index) == image:
            box = load_lattice(lattices, tl.cast(index, INDEX))
            of_box = grad + tl.cast(index, INDEX) * bins * PITCH
            if may_reach(box, tile_y * SIDE, tile_x * SIDE, SIDE):
                for place in range(bins):
                    weight, is_corner = weigh_pixels(
                        box, place // columns, place % columns, y, x, height, width, EXTEND_EDGES
                    )
                    in_bin = tl.cast(place, INDEX) * PITCH + channel if CHANNELS_LAST else channel * bins + place
                    total += tl.where(is_corner, weight * load_f32(of_box + in_bin, channel < PITCH), 0.0)
    wanted = (y < height) & (x < width) & (channel < PITCH)
    tl.store(pixels + ((image * height + y) * width + x) * PITCH + channel, total, mask=wanted)
