"""Sums of rows, a tile of targets at a time, which is transposed into the planes while it is in the cache."""

from typing import Any

import torch
from torch import Tensor

from driveops.core import memory, settings
from driveops.core.plan import MOST_LANES, ceil_div, streaming_plan
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.layout import transpose
from driveops.cpu.rows import prefetch_row
from driveops.cpu.vector import Buffer, clear, lanes, load, prefetch, store, transpose_block
from driveops.ops._shared.links.cpu import (
    Block,
    LinksByTarget,
    Terms,
    copy_links,
    prepare_sums,
    sum_links_backward,
    sum_targets,
    target_at,
)
from driveops.ops._shared.links.cpu_squares import read_square
from driveops.ops._shared.links.plan import plan_copies, plan_sums, targets_per_tile

_PIXELS_AHEAD = 64  # How far along a plane its cache lines are prefetched.


def sum_links_into_planes(output: Tensor, features: Tensor, *rest: Any) -> None:
    *links, images, area = rest
    if output.numel() == 0:
        return
    width = features.shape[1]
    terms, by_target, block = prepare_sums(features, *links, images * area)  # type: ignore[call-arg]
    platform = settings.current_platform()
    tile = targets_per_tile(width, platform)
    rows = Scratch(tile * width, compute_dtype(features.dtype))
    plan = plan_sums(by_target.links, by_target.targets, width, platform)
    only_copies = by_target.run == 1 and by_target.links == by_target.targets and not terms.weight_stride
    _sum_by_tile(plan, terms, by_target, block, only_copies, area, tile, rows, output)


def sum_links_into_planes_backward(gradients: list[Tensor], grad: Tensor, features: Tensor, *rest: Any) -> None:
    *links, images, area, needed = rest
    weights, sources, targets, *_ = links
    if not gradients:
        return
    if weights is None and targets is None and 0 < len(sources) == images * area:
        _spread_copies(gradients[0], grad.contiguous(), sources)
    else:
        sum_links_backward(gradients, _as_rows(grad), features, *links, images * area, needed)  # type: ignore[call-arg]


def _as_rows(planes: Tensor) -> Tensor:
    """From (images, width, area) to (images · area, width)."""
    images, width, area = planes.shape
    if not planes.is_contiguous() or planes.mT.is_contiguous():
        return planes.mT.flatten(0, 1)
    rows = memory.empty(planes.numel(), planes.dtype).view(images * area, width)
    platform = settings.current_platform()
    tile = 4 * targets_per_tile(width, platform)  # No source rows pass through the cache here.
    _read_by_tile(plan_copies(images * area, width, platform), planes, width, area, tile, rows)
    return rows


def _spread_copies(grad_features: Tensor, grad: Tensor, sources: Tensor) -> None:
    """The gradient of gathering, which needs neither a sort nor a transposed copy. A core takes blocks of channels."""
    rows, width = grad_features.shape
    images, _, area = grad.shape
    dtype = compute_dtype(grad.dtype)
    work = MOST_LANES * (rows + 2 * len(sources))
    plan = streaming_plan("block of channels", ceil_div(width, MOST_LANES), work, settings.current_platform())
    square = Scratch(MOST_LANES**2, dtype)
    spare = Scratch(MOST_LANES**2, dtype)
    totals = Scratch((rows + 1) * MOST_LANES, dtype)
    with layout.filling(grad_features) as into:
        sources = layout.dense(sources, torch.int64)
        _add_by_source(plan, grad, images, width, area, sources, rows, square, spare, totals, into)


@kernel
def _add_by_source(
    share: Share,
    grad: Buffer,
    images: int,
    width: int,
    area: int,
    sources: Buffer,
    rows: int,
    square: Buffer,
    spare: Buffer,
    totals: Buffer,
    grad_features: Buffer,
) -> None:
    """`totals` has a vector for each of the rows, and one more for the links that are dropped."""
    side = lanes(totals)
    for channel in range(share.start * MOST_LANES, min(share.stop * MOST_LANES, width), side):
        planes = min(side, width - channel)
        clear(totals, (rows + 1) * side)
        for image in range(images):
            for pixel in range(0, area, side):
                source = grad + ((image * width + channel) * area + pixel)
                if area <= _PIXELS_AHEAD:
                    prefetch_row(source + 2 * width * area, planes * area)
                read_square(source, area, planes, area - pixel, spare, square)
                for lane in range(min(side, area - pixel)):
                    row = sources[image * area + pixel + lane]
                    at = side * (row if (row >= 0) & (row < rows) else rows)
                    store(totals, at, load(totals, at) + load(square, lane * side))
        for row in range(rows):
            store(grad_features, row * width + channel, load(totals, row * side), planes)


@kernel
def _sum_by_tile(
    share: Share,
    terms: Terms,
    by_target: LinksByTarget,
    block: Block,
    only_copies: bool,
    area: int,
    tile: int,
    rows: Buffer,
    output: Buffer,
) -> None:
    """Fills the share's targets of the (images, width, area) output. `rows` is scratch of (tile, width)."""
    width = terms.width
    target = target_at(by_target, share.start)
    stop_target = target_at(by_target, share.stop)
    while target < stop_target:
        image, pixel = divmod(target, area)
        count = min(stop_target - target, area - pixel, tile - pixel % tile)
        if only_copies:
            copy_links(terms.sources, width, target, target + count, by_target.links, rows)
        else:
            sum_targets(terms, by_target, block, target, target + count, rows)
        _transpose_tile(rows, width, count, output + (image * width * area + pixel), area, to_planes=True)
        target += count


@kernel
def _read_by_tile(share: Share, planes: Buffer, width: int, area: int, tile: int, rows: Buffer) -> None:
    """Fills the share's (images · area, width) rows from (images, width, area) planes."""
    row = share.start
    while row < share.stop:
        image, pixel = divmod(row, area)
        count = min(share.stop - row, area - pixel, tile - pixel % tile)
        source = planes + (image * width * area + pixel)
        _transpose_tile(rows + row * width, width, count, source, area, to_planes=False)
        row += count


@inline
def _transpose_tile(rows: Buffer, width: int, count: int, planes: Buffer, area: int, to_planes: bool) -> None:
    """Copies between (count, width) rows and planes that are `area` apart, a few planes at a time from end to end."""
    side = lanes(rows)
    if count < side or width < side:
        if to_planes:
            transpose(rows, width, planes, area, count, width)
        else:
            transpose(planes, area, rows, width, width, count)
        return
    ahead = _PIXELS_AHEAD if area > _PIXELS_AHEAD else 2 * width * area  # For short planes, two images on.
    for first_channel in range(0, width, side):
        channel = min(first_channel, width - side)  # The last block steps back over its neighbour.
        for first_pixel in range(0, count, side):
            pixel = min(first_pixel, count - side)
            in_rows = rows + (pixel * width + channel)
            in_planes = planes + (channel * area + pixel)
            for plane in range(side):
                prefetch(in_planes, plane * area + ahead)
            if to_planes:
                transpose_block(in_rows, width, in_planes, area)
            else:
                transpose_block(in_planes, area, in_rows, width)
