"""Links are sorted by target, and each target takes its own in order: no atomics, and always the same bits."""

import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import platform_of
from driveops.core.gradient import unpack
from driveops.gpu import layout
from driveops.gpu.kernel import aligned, kernel, load_f32, program, split
from driveops.gpu.row_lists import sort_by_row
from driveops.ops._shared.links import gpu_plan
from driveops.ops._shared.links.plan import count_links, run_length


def sum_links(
    output: Tensor,
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
) -> None:
    plan = gpu_plan.sum_links(platform_of(output.device), features, weights, sources, targets, size)
    if targets is not None and order is None:
        order, starts = sort_by_row(targets, size)
    links, (rows, width) = count_links(sources, targets), features.shape
    sizes = (links, rows, run_length(links, rows), size, run_length(links, size), width)
    _sum_lists(plan, *_dense(features, weights, sources, order, starts), output, *sizes)


def sum_links_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    *rest: list[bool],
) -> None:
    grad_features, grad_weights = unpack(gradients, rest[-1])
    links, (rows, width), size = count_links(sources, targets), features.shape, len(grad)
    with layout.filling(grad_features) as into:
        if into is not None:
            sum_links(into, grad, weights, targets, sources, None, None, rows)
    if grad_weights is not None:
        plan = gpu_plan.for_products(platform_of(grad.device), links, width)
        sizes = (links, rows, run_length(links, rows), size, run_length(links, size), width)
        _multiply_ends(plan, *_dense(features, sources, grad, targets), grad_weights, *sizes)


def _dense(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if each is None else each.contiguous() for each in tensors]


@kernel
def _sum_lists(
    features: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    output: tl.tensor,
    links: tl.tensor,
    rows: tl.tensor,
    source_run: tl.tensor,
    size: tl.tensor,
    target_run: tl.tensor,
    width: tl.tensor,
    TARGETS: tl.constexpr,
    LINKS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Lists may come from outside, so they are checked too."""
    width = aligned(width, STEP)
    target_block, channel_block = split(program(INDEX), tl.cdiv(width, CHANNELS))
    target = target_block * TARGETS + tl.arange(0, TARGETS)[:, None, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]
    start = _list_start(starts, tl.minimum(target, size), target_run, links)
    stop = _list_start(starts, tl.minimum(target + 1, size), target_run, links)
    total = tl.zeros((TARGETS, LINKS, CHANNELS), tl.float32)
    for step in range(0, tl.max(stop - start), LINKS):
        link = start + step + tl.arange(0, LINKS)[None, :, None]
        listed = link < stop
        if order is not None:
            link, listed = _look_up(order, link, listed, 1, links)
        row, listed = _look_up(sources, link, listed, source_run, rows)
        terms = load_f32(features + row * width + channel, listed & (channel < width))
        total += terms if weights is None else terms * load_f32(weights + link, listed)
    wanted = (target < size) & (channel < width)
    tl.store(output + target * width + channel, tl.sum(total, axis=1, keep_dims=True), mask=wanted)


@kernel
def _multiply_ends(
    features: tl.tensor,
    sources: tl.tensor,
    grad: tl.tensor,
    targets: tl.tensor,
    products: tl.tensor,
    links: tl.tensor,
    rows: tl.tensor,
    source_run: tl.tensor,
    size: tl.tensor,
    target_run: tl.tensor,
    width: tl.tensor,
    LINKS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    width, link = aligned(width, STEP), program(INDEX) * LINKS + tl.arange(0, LINKS)[:, None]
    source, kept = _look_up(sources, link, link < links, source_run, rows)
    target, kept = _look_up(targets, link, kept, target_run, size)
    total = tl.zeros((LINKS, CHANNELS), tl.float32)
    for first in range(0, width, CHANNELS):
        channel = first + tl.arange(0, CHANNELS)[None, :]
        wanted = kept & (channel < width)
        incoming = load_f32(grad + target * width + channel, wanted)
        total += load_f32(features + source * width + channel, wanted) * incoming
    tl.store(products + link, tl.sum(total, axis=1, keep_dims=True), mask=link < links)


@triton.jit
def _list_start(starts: tl.tensor, target: tl.tensor, run: tl.tensor, links: tl.tensor) -> tl.tensor:
    start = target * run if starts is None else tl.load(starts + target)
    return tl.minimum(tl.maximum(start, 0), links).to(target.dtype)


@triton.jit
def _look_up(index: tl.tensor, link: tl.tensor, wanted: tl.tensor, run: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The links' rows, and which of those exist. Without an index, each row has `run` links."""
    row = link // run if index is None else tl.load(index + link, mask=wanted, other=-1)
    return row.to(link.dtype), wanted & (row >= 0) & (row < count)
