"""Weighted sums of rows in Triton. A link adds one source row, times a weight, to one target row; see `op.py`.

Links are sorted by target, and each target takes its own in order: no atomics, and always the same bits.
"""

from typing import NamedTuple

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


class Sizes(NamedTuple):
    """At an end of the links that has no index, each row has a run of consecutive links."""

    links: int
    source_rows: int
    source_run: int
    target_rows: int
    target_run: int
    width: int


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
    plan = gpu_plan.sum_links(platform_of(output.device), features, weights, sources, targets, order, starts, size)
    if targets is not None and order is None:
        order, starts = sort_by_row(targets, size)
    sizes = _measure(features, sources, targets, size)
    _sum_by_target(
        plan, _dense(features), _dense(weights), _dense(sources), _dense(order), _dense(starts), output, sizes
    )


def sum_links_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
    needed: list[bool],
) -> None:
    grad_features, grad_weights = unpack(gradients, needed)
    with layout.filling(grad_features) as into:
        if into is not None:  # The same sum, with every link reversed.
            sum_links(
                into, grad, weights, sources=targets, targets=sources, order=None, starts=None, size=len(features)
            )
    if grad_weights is not None:
        sizes = _measure(features, sources, targets, len(grad))
        plan = gpu_plan.for_products(platform_of(grad.device), sizes.links, sizes.width)
        _dot_products(plan, _dense(features), _dense(sources), _dense(grad), _dense(targets), grad_weights, sizes)


def _measure(features: Tensor, sources: Tensor | None, targets: Tensor | None, target_rows: int) -> Sizes:
    links = count_links(sources, targets)
    source_rows, width = features.shape
    return Sizes(links, source_rows, run_length(links, source_rows), target_rows, run_length(links, target_rows), width)


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


@kernel
def _sum_by_target(
    features: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    output: tl.tensor,
    sizes: Sizes,
    TARGETS: tl.constexpr,
    LINKS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes a (TARGETS, CHANNELS) block of the output: each target sums its weighted source rows, LINKS at a step.

    `order` and `starts` may come straight from a caller, so what is read from them is checked too.
    """
    width = aligned(sizes.width, STEP)
    target_block, channel_block = split(program(INDEX), tl.cdiv(width, CHANNELS))
    target = target_block * TARGETS + tl.arange(0, TARGETS)[:, None, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, None, :]
    start = _start_of(starts, tl.minimum(target, sizes.target_rows), sizes.target_run, sizes.links)
    stop = _start_of(starts, tl.minimum(target + 1, sizes.target_rows), sizes.target_run, sizes.links)
    total = tl.zeros((TARGETS, LINKS, CHANNELS), tl.float32)
    for step in range(0, tl.max(stop - start), LINKS):
        position = start + step + tl.arange(0, LINKS)[None, :, None]
        kept = position < stop
        if order is None:
            link = position
        else:
            link, kept = _look_up(order, position, kept, run=1, count=sizes.links)
        source, kept = _look_up(sources, link, kept, sizes.source_run, sizes.source_rows)
        terms = load_f32(features + source * width + channel, kept & (channel < width))
        if weights is not None:
            terms *= load_f32(weights + link, kept)
        total += terms
    wanted = (target < sizes.target_rows) & (channel < width)
    tl.store(output + target * width + channel, tl.sum(total, axis=1, keep_dims=True), mask=wanted)


@kernel
def _dot_products(
    features: tl.tensor,
    sources: tl.tensor,
    grad: tl.tensor,
    targets: tl.tensor,
    products: tl.tensor,
    sizes: Sizes,
    LINKS: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes the dot products of LINKS links' two rows, and 0 for a link that lacks one: the weights' gradient."""
    width = aligned(sizes.width, STEP)
    link = program(INDEX) * LINKS + tl.arange(0, LINKS)[:, None]
    source, kept = _look_up(sources, link, link < sizes.links, sizes.source_run, sizes.source_rows)
    target, kept = _look_up(targets, link, kept, sizes.target_run, sizes.target_rows)
    total = tl.zeros((LINKS, CHANNELS), tl.float32)
    for first in range(0, width, CHANNELS):
        channel = first + tl.arange(0, CHANNELS)[None, :]
        wanted = kept & (channel < width)
        incoming = load_f32(grad + target * width + channel, wanted)
        total += load_f32(features + source * width + channel, wanted) * incoming
    tl.store(products + link, tl.sum(total, axis=1, keep_dims=True), mask=link < sizes.links)


@triton.jit
def _start_of(starts: tl.tensor, target: tl.tensor, run: tl.tensor, links: tl.tensor) -> tl.tensor:
    """The position of each target's first link, among the links sorted by target."""
    start = target * run if starts is None else tl.load(starts + target)
    return tl.minimum(tl.maximum(start, 0), links).to(target.dtype)


@triton.jit
def _look_up(index: tl.tensor, link: tl.tensor, wanted: tl.tensor, run: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The links' rows, and which of those are within `count`. Without an index, each row has `run` links."""
    row = link // run if index is None else tl.load(index + link, mask=wanted, other=-1)
    return row.to(link.dtype), wanted & (row >= 0) & (row < count)
