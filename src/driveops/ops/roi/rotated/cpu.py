"""A core takes one slab at a time, as `cpu_slab` describes, and so owns those channels of the gradient too."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from driveops.core import checks, settings
from driveops.core.constants import constant_floats
from driveops.core.plan import MOST_LANES, SERIAL, ceil_div
from driveops.core.tensors import dense_image, is_channels_last
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, helper, inline, kernel
from driveops.cpu.row_lists import sort_by_row
from driveops.cpu.vector import Buffer, Vector, cast, clear, floor, fma, lanes, load, store, truncate, where
from driveops.ops.roi.rotated import plan as cpu_plan
from driveops.ops.roi.rotated.cpu_lattice import FIELDS, describe
from driveops.ops.roi.rotated.cpu_slab import (
    RUN,
    Images,
    mark_runs,
    read_pixels,
    read_runs,
    slab_offset,
    slab_size,
    write_pixels,
)
from driveops.ops.roi.rotated.lattice import Lattice
from driveops.ops.roi.rotated.plan import SLAB_CHANNELS


class Boxes(NamedTuple):
    """Tensors here, buffers in a kernel."""

    lattices: Any  # (boxes, fields of a `Lattice`)
    order: Any  # Image b has the boxes ``order[starts[b] : starts[b + 1]]``.
    starts: Any
    lane_numbers: Any  # 0, 1, 2 and so on, as floats.


class Work(NamedTuple):
    """One core's scratch."""

    slab: Any
    bins: Any  # (h · w, SLAB_CHANNELS), of one box.
    corners: Any  # (2, lanes): the top and the left of a vector of samples,
    weights: Any  # and (4, lanes), their corners' weights.


def roi_align_rotated(output: Tensor, features: Tensor, *rest: Any) -> None:
    plan = cpu_plan.roi_align_rotated(settings.current_platform(), features, *rest)
    features = dense_image(features, is_channels_last(features))
    boxes, work, extend_edges = _prepare(features, *rest)
    _clear_unlisted(SERIAL, boxes.order, boxes.starts, len(features), output, output.shape[1:].numel())
    is_reached = Scratch(features.shape[2] * ceil_div(features.shape[3], RUN), torch.int32)
    _pool(plan, features, _shape(features), boxes, extend_edges, output, _shape(output), work, is_reached)


def roi_align_rotated_backward(gradients: list[Tensor], grad: Tensor, features: Tensor, *rest: Any) -> None:
    *arguments, _ = rest
    plan = cpu_plan.roi_align_rotated(settings.current_platform(), features, *arguments)
    grad = dense_image(grad, is_channels_last(grad))
    boxes, work, extend_edges = _prepare(features, *arguments)
    for gradient in gradients:
        with contextlib.nullcontext(gradient) if layout.is_rows(gradient) else layout.filling(gradient) as dense:
            _spread(plan, grad, _shape(grad), boxes, extend_edges, dense, _shape(gradient), work)


def _shape(images: Tensor) -> Images:
    _, channels, height, width = images.shape
    return Images(channels, height, width, layout.is_rows(images))


def _prepare(
    features: Tensor,
    boxes: Tensor,
    images: Tensor | None,
    rows: int,
    columns: int,
    samples: int,
    extend_edges: bool,
    any_sides: bool,
) -> tuple[Boxes, Work, bool]:
    batch, _, height, width = features.shape
    lattices, images = describe(batch, boxes, images, (rows, columns), samples, any_sides)
    order, starts = sort_by_row(images, batch)
    lane_numbers = constant_floats(range(MOST_LANES), boxes.dtype)
    checks.fits_memory("a core's copy of features", slab_size(height, width) * boxes.element_size())
    work = Work(
        slab=Scratch(slab_size(height, width), boxes.dtype),
        bins=Scratch(rows * columns * SLAB_CHANNELS, boxes.dtype),
        corners=Scratch(2 * MOST_LANES, torch.int32),
        weights=Scratch(4 * MOST_LANES, boxes.dtype),
    )
    has_edges = height > 0 and width > 0
    return Boxes(lattices, order, starts, lane_numbers), work, extend_edges and has_edges


@kernel
def _clear_unlisted(share: Share, order: Buffer, starts: Buffer, batch: int, output: Buffer, box_size: int) -> None:
    """Zeroes the output of the boxes that are in no image's list."""
    for place in range(starts[batch], starts[batch + 1]):
        clear(output + order[place] * box_size, box_size)


@kernel
def _pool(
    share: Share,
    features: Buffer,
    shape: Images,
    boxes: Boxes,
    extend_edges: int,
    output: Buffer,
    pooled: Images,
    work: Work,
    is_reached: Buffer,
) -> None:
    """Fills each slab's channels of the (boxes, C, h, w) `output`, for the boxes of its image."""
    slabs_per_image = (shape.channels + SLAB_CHANNELS - 1) // SLAB_CHANNELS
    bins = pooled.height * pooled.width
    clear(work.slab, slab_offset(shape.height + 2, -1, shape.width))
    for slab in range(share.start, share.stop):
        image, part = divmod(slab, slabs_per_image)
        if part == 0 or slab == share.start:
            clear(is_reached, shape.height * ((shape.width + RUN - 1) // RUN))
            for place in range(boxes.starts[image], boxes.starts[image + 1]):
                mark_runs(_lattice_of(boxes, boxes.order[place]), shape, is_reached)
        read_runs(features, shape, image, part * SLAB_CHANNELS, is_reached, work.slab)
        for place in range(boxes.starts[image], boxes.starts[image + 1]):
            box = boxes.order[place]
            clear(work.bins, bins * SLAB_CHANNELS)
            _each_sample(_add_to_bin, boxes, box, shape, pooled, extend_edges, work)
            write_pixels(output, pooled, box, part * SLAB_CHANNELS, 0, bins, work.bins)


@kernel
def _spread(
    share: Share,
    grad: Buffer,
    pooled: Images,
    boxes: Boxes,
    extend_edges: int,
    gradient: Buffer,
    shape: Images,
    work: Work,
) -> None:
    """Fills each slab of the (B, C, H, W) `gradient` from the (boxes, C, h, w) `grad`."""
    slabs_per_image = (shape.channels + SLAB_CHANNELS - 1) // SLAB_CHANNELS
    bins = pooled.height * pooled.width
    clear(work.bins, bins * SLAB_CHANNELS)
    for slab in range(share.start, share.stop):
        image, part = divmod(slab, slabs_per_image)
        clear(work.slab, slab_offset(shape.height + 2, -1, shape.width))
        for place in range(boxes.starts[image], boxes.starts[image + 1]):
            box = boxes.order[place]
            read_pixels(grad, pooled, box, part * SLAB_CHANNELS, 0, bins, work.bins)
            _each_sample(_add_to_corners, boxes, box, shape, pooled, extend_edges, work)
        for y in range(shape.height):
            row = work.slab + slab_offset(y, 0, shape.width)
            write_pixels(gradient, shape, image, part * SLAB_CHANNELS, y * shape.width, shape.width, row)


@inline
def _lattice_of(boxes: Boxes, box: int) -> Lattice:
    row = boxes.lattices + box * FIELDS
    return Lattice(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9])


@inline
def _each_sample(
    visit: Callable[..., None], boxes: Boxes, index: int, shape: Images, pooled: Images, extend_edges: int, work: Work
) -> None:
    """Calls ``visit(bin, upper left corner, lower left corner, weights)`` for each sample of one box."""
    box = _lattice_of(boxes, index)
    samples_x = truncate(box.samples_x)
    samples_y = truncate(box.samples_y)
    columns = pooled.width * samples_x
    step = lanes(work.slab)
    for row in range(pooled.height * samples_y):
        in_bin = work.bins + row // samples_y * pooled.width * SLAB_CHANNELS
        left_in_bin = samples_x
        for first in range(0, columns, step):
            _locate(box, row, load(boxes.lane_numbers, 0) + first, shape, extend_edges, work)
            for lane in range(min(step, columns - first)):
                upper = work.slab + slab_offset(work.corners[lane], work.corners[step + lane], shape.width)
                visit(in_bin, upper, upper + (shape.width + 2) * SLAB_CHANNELS, work.weights + lane)
                left_in_bin -= 1
                if left_in_bin == 0:
                    in_bin = in_bin + SLAB_CHANNELS
                    left_in_bin = samples_x


@inline
def _locate(box: Lattice, row: int, column: Vector, shape: Images, extend_edges: int, work: Work) -> None:
    """Fills `work.corners` and `work.weights` for some samples of one row of the lattice."""
    along = (column + 0.5) * box.step_x - box.half_x
    beside = (cast(box.x, row) + cast(box.x, 0.5)) * box.step_y - box.half_y
    y = (along * box.sin + beside * box.cos) + box.y
    x = (along * box.cos - beside * box.sin) + box.x
    if extend_edges:
        is_live = (y >= -1) & (y <= shape.height) & (x >= -1) & (x <= shape.width)
        y = _within(y, shape.height - 1)
        x = _within(x, shape.width - 1)
    else:
        is_live = (y > -1) & (y < shape.height) & (x > -1) & (x < shape.width)
    y = where(is_live, y, shape.height)
    x = where(is_live, x, -1)
    down = y - floor(y)
    across = x - floor(x)
    share_of_bin = cast(box.x, 1) / (box.samples_x * box.samples_y)
    upper = (down * -1 + 1) * share_of_bin
    lower = down * share_of_bin
    step = lanes(work.slab)
    store(work.corners, 0, floor(y))
    store(work.corners, step, floor(x))
    store(work.weights, 0, upper * (across * -1 + 1))
    store(work.weights, step, upper * across)
    store(work.weights, 2 * step, lower * (across * -1 + 1))
    store(work.weights, 3 * step, lower * across)


@inline
def _within(position: Vector, last: int) -> Vector:
    return where(position < 0, 0, where(position > last, last, position))


@helper
def _add_to_bin(in_bin: Buffer, upper: Buffer, lower: Buffer, weights: Buffer) -> None:
    step = lanes(in_bin)
    top_left = weights[0]
    top_right = weights[step]
    bottom_left = weights[2 * step]
    bottom_right = weights[3 * step]
    for channel in range(0, SLAB_CHANNELS, step):
        top = fma(load(upper, SLAB_CHANNELS + channel), top_right, load(upper, channel) * top_left)
        bottom = fma(load(lower, SLAB_CHANNELS + channel), bottom_right, load(lower, channel) * bottom_left)
        store(in_bin, channel, load(in_bin, channel) + (top + bottom))


@helper
def _add_to_corners(in_bin: Buffer, upper: Buffer, lower: Buffer, weights: Buffer) -> None:
    step = lanes(in_bin)
    _add_scaled(in_bin, weights[0], upper)
    _add_scaled(in_bin, weights[step], upper + SLAB_CHANNELS)
    _add_scaled(in_bin, weights[2 * step], lower)
    _add_scaled(in_bin, weights[3 * step], lower + SLAB_CHANNELS)


@inline
def _add_scaled(source: Buffer, weight: float, target: Buffer) -> None:
    for channel in range(0, SLAB_CHANNELS, lanes(source)):
        store(target, channel, fma(load(source, channel), weight, load(target, channel)))
