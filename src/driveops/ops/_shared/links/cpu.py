"""Weighted sums of rows on the CPU. A link adds one source row, times a weight, to one target row; see `op.py`.

Each target row has one owner, which takes its links in their order. `order` and `starts` may come straight from a
caller, so every index that is read from them is clamped.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.constants import Constants
from driveops.core.gradient import unpack
from driveops.core.plan import MOST_LANES, SERIAL
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.row_lists import fill_lists, sort_by_row
from driveops.cpu.rows import copy_row, fill_row, prefetch_row
from driveops.cpu.vector import Buffer, Vector, clear, fma, lanes, load, prefetch, splat, store, sum_lanes
from driveops.ops._shared.links.plan import count_links, plan_copies, plan_products, plan_sums, run_length

_BLOCK = 64  # Links that are summed in registers before they join the total.
_LINKS_AHEAD = 12  # How far the kernels prefetch,
_PREFETCHED_CHANNELS = 256  # and how much of a row.
_NO_ROW = -1
_UNUSED_INDEX = Constants("q", [0])


class Rows(NamedTuple):
    """The rows at one end of the links. Link e has the row ``indices[e]``, or if `run` is not 0, ``e // run``."""

    data: Buffer  # (size, C)
    size: int
    indices: Buffer  # (E,)
    run: int


class Terms(NamedTuple):
    """What each link adds: its source row, times ``weights[link * weight_stride]``."""

    sources: Rows
    width: int
    weights: Buffer
    weight_stride: int


class LinksByTarget(NamedTuple):
    """Target t has the links ``order[starts[t] : starts[t + 1]]``, or if `run` is not 0, `run` from ``t * run`` on."""

    order: Buffer  # (links,)
    starts: Buffer  # (targets + 1,)
    run: int
    links: int
    targets: int


class Block(NamedTuple):
    """Scratch for up to _BLOCK links of one target."""

    offsets: Buffer  # Where their source rows begin.
    weights: Buffer
    totals: Buffer  # (C,), with room for whole vectors: the sum of the target's earlier blocks.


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
    links = count_links(sources, targets)
    width = features.shape[1]
    platform = settings.current_platform()
    if targets is None and weights is None and links == size:
        _copy_rows(plan_copies(links, width, platform), _rows(features, sources, links), width, output)
    elif width == 1 and sources is None and weights is None and links == len(features) and order is None:
        totals = Scratch(size + 1, torch.float64)
        _add_up_numbers(SERIAL, features.contiguous(), _rows(output, targets, links), links, totals)
    else:
        sums = prepare_sums(features, weights, sources, targets, order, starts, size)
        _sum_by_target(plan_sums(links, size, width, platform), *sums, output)


def prepare_sums(
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    order: Tensor | None,
    starts: Tensor | None,
    size: int,
) -> tuple[Terms, LinksByTarget, Block]:
    """The first arguments of `sum_targets`."""
    links = count_links(sources, targets)
    width = features.shape[1]
    dtype = compute_dtype(features.dtype)
    if targets is None:
        by_target = LinksByTarget(_UNUSED_INDEX, _UNUSED_INDEX, run_length(links, size), links, size)  # type: ignore[arg-type]
    else:
        if order is None or starts is None:
            order, starts = sort_by_row(targets, size)
        by_target = LinksByTarget(order.contiguous(), starts.contiguous(), run=0, links=links, targets=size)  # type: ignore[arg-type]
    factors = torch.ones(1, dtype=dtype, device="cpu") if weights is None else layout.dense(weights, dtype)
    terms = Terms(_rows(features, sources, links), width, factors, weight_stride=int(weights is not None))  # type: ignore[arg-type]
    block = Block(Scratch(_BLOCK, torch.int64), Scratch(_BLOCK, dtype), Scratch(width + MOST_LANES, dtype))  # type: ignore[arg-type]
    return terms, by_target, block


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
    rows, width = features.shape
    if grad_features is not None:
        with layout.filling(grad_features) as into:  # The same sum, with every link reversed.
            sum_links(into, grad, weights, sources=targets, targets=sources, order=None, starts=None, size=rows)
    if grad_weights is not None:
        links = count_links(sources, targets)
        plan = plan_products(links, width, settings.current_platform())
        _dot_products(plan, _rows(features, sources, links), _rows(grad, targets, links), width, grad_weights)


def list_links(output: list[Tensor], targets: Tensor, size: int) -> None:
    order, starts = output
    fill_lists(order, starts, targets, size)


def number_points(output: Tensor, index: Tensor, points: int) -> None:
    plan = plan_copies(len(output), 0, settings.current_platform())
    _number_points(plan, index.contiguous(), index.shape[1], points, output)


def _rows(data: Tensor, index: Tensor | None, links: int) -> Rows:
    if index is None:
        return Rows(data.contiguous(), len(data), _UNUSED_INDEX, run=run_length(links, len(data)))  # type: ignore[arg-type]
    return Rows(data.contiguous(), len(data), layout.dense(index, torch.int64), run=0)  # type: ignore[arg-type]


@kernel
def _number_points(share: Share, index: Buffer, per_scan: int, points: int, rows: Buffer) -> None:
    """Turns the (B, per_scan) `index` into `rows` among all B·points, or −1."""
    for scan in range(share.start // per_scan, (share.stop - 1) // per_scan + 1):
        for at in range(max(share.start, scan * per_scan), min(share.stop, (scan + 1) * per_scan)):
            point = index[at]
            rows[at] = scan * points + point if (point >= 0) & (point < points) else _NO_ROW


@kernel
def _copy_rows(share: Share, sources: Rows, width: int, output: Buffer) -> None:
    """For one link a target and no weights, which is gathering."""
    if width == 1:
        for link in range(share.start, share.stop):
            row = _row_of(sources, link)
            output[link] = sources.data[row] if row >= 0 else 0.0
        return
    copy_links(sources, width, share.start, share.stop, share.stop, output + share.start * width)


@inline
def copy_links(sources: Rows, width: int, first: int, stop: int, links: int, rows: Buffer) -> None:
    """Fills `rows` with the source rows of the links from `first` to `stop`. It prefetches up to `links`."""
    for link in range(first, stop):
        into = rows + (link - first) * width
        _prefetch_row_of(sources, min(link + _LINKS_AHEAD, links - 1), width)
        prefetch_row(into + _LINKS_AHEAD * width, min(width, _PREFETCHED_CHANNELS))
        row = _row_of(sources, link)
        if row >= 0:
            copy_row(sources.data + row * width, into, width)
        else:
            fill_row(into, 0.0, width)


@kernel
def _add_up_numbers(share: Share, numbers: Buffer, targets: Rows, links: int, totals: Buffer) -> None:
    """The gradient of gathered single numbers, which do not repay a sort. Dropped links go to a spare last total."""
    clear(totals, targets.size + 1)
    for link in range(links):
        target = _row_of(targets, link)
        totals[target if target >= 0 else targets.size] += numbers[link]
    for target in range(targets.size):
        targets.data[target] = totals[target]


@kernel
def _sum_by_target(share: Share, terms: Terms, by_target: LinksByTarget, block: Block, output: Buffer) -> None:
    """Fills the share's rows of the (targets, width) output."""
    first_target = target_at(by_target, share.start)
    stop_target = target_at(by_target, share.stop)
    sum_targets(terms, by_target, block, first_target, stop_target, output + first_target * terms.width)


@inline
def sum_targets(
    terms: Terms, by_target: LinksByTarget, block: Block, first_target: int, stop_target: int, rows: Buffer
) -> None:
    """Sums each of these targets' weighted source rows, a block of links at a time, into `rows`, which is theirs alone.

    Targets without links get zeros, a whole stretch of them at once.
    """
    sources, width, weights, weight_stride = terms
    unwritten = first_target
    for target in range(first_target, stop_target):
        start = _start_of(by_target, target)
        stop = _start_of(by_target, target + 1)
        if start >= stop:
            continue
        if unwritten < target:
            clear(rows + (unwritten - first_target) * width, (target - unwritten) * width)
        unwritten = target + 1
        for first in range(start, stop, _BLOCK):
            count = 0
            for position in range(first, min(first + _BLOCK, stop)):
                _prefetch_links(sources, width, weights, weight_stride, by_target, position)
                link = _link_at(by_target, position)
                row = _row_of(sources, link)
                block.offsets[count] = row * width
                block.weights[count] = weights[link * weight_stride]
                count += row >= 0  # Drops a link that has no row without a branch: the next one overwrites it.
            is_first = first == start
            is_last = first + _BLOCK >= stop
            _sum_block(sources.data, width, block, count, is_first, is_last, rows + (target - first_target) * width)
    clear(rows + (unwritten - first_target) * width, (stop_target - unwritten) * width)


@inline
def _sum_block(
    data: Buffer, width: int, block: Block, count: int, is_first: bool, is_last: bool, output: Buffer
) -> None:
    """Sums the block's `count` weighted rows: four vectors of channels at a time, then the rest one at a time."""
    step = lanes(data)
    channel = 0
    while channel + 4 * step <= width:
        sum0 = sum1 = sum2 = sum3 = splat(data, 0.0)
        for member in range(count):
            row = data + (block.offsets[member] + channel)
            weight = block.weights[member]
            sum0 = fma(load(row, 0), weight, sum0)
            sum1 = fma(load(row, step), weight, sum1)
            sum2 = fma(load(row, 2 * step), weight, sum2)
            sum3 = fma(load(row, 3 * step), weight, sum3)
        _accumulate(sum0, block.totals, output, channel, step, is_first, is_last)
        _accumulate(sum1, block.totals, output, channel + step, step, is_first, is_last)
        _accumulate(sum2, block.totals, output, channel + 2 * step, step, is_first, is_last)
        _accumulate(sum3, block.totals, output, channel + 3 * step, step, is_first, is_last)
        channel += 4 * step
    while channel < width:
        remaining = width - channel
        sum0 = splat(data, 0.0)
        for member in range(count):
            sum0 = fma(load(data, block.offsets[member] + channel, remaining), block.weights[member], sum0)
        _accumulate(sum0, block.totals, output, channel, remaining, is_first, is_last)
        channel += step


@inline
def _accumulate(
    block_sum: Vector, totals: Buffer, output: Buffer, channel: int, count: int, is_first: bool, is_last: bool
) -> None:
    """Adds a block's sum to that of the earlier blocks. After the last, `count` channels go to the output instead."""
    total = block_sum if is_first else load(totals, channel) + block_sum
    if is_last:
        store(output, channel, total, count)
    else:
        store(totals, channel, total)


@kernel
def _dot_products(share: Share, sources: Rows, targets: Rows, width: int, products: Buffer) -> None:
    """Writes the (E,) dot products of each link's two rows, and 0 for a link that lacks one: the weights' gradient."""
    for link in range(share.start, share.stop):
        _prefetch_row_of(targets, min(link + _LINKS_AHEAD, share.stop - 1), width)
        source = _row_of(sources, link)
        target = _row_of(targets, link)
        total = splat(sources.data, 0.0)
        if min(source, target) >= 0:
            for channel in range(0, width, lanes(sources.data)):
                remaining = width - channel
                source_values = load(sources.data, source * width + channel, remaining)
                target_values = load(targets.data, target * width + channel, remaining)
                total = fma(source_values, target_values, total)
        products[link] = sum_lanes(total)


@inline
def _row_of(rows: Rows, link: int) -> int:
    """Or _NO_ROW, if it is out of range."""
    if rows.run == 1:  # Spares the division.
        row = link
    elif rows.run:
        row = link // rows.run
    else:
        row = rows.indices[link]
    return row if 0 <= row < rows.size else _NO_ROW


@inline
def _start_of(by_target: LinksByTarget, target: int) -> int:
    """The position of a target's first link, among the links sorted by target."""
    start = target * by_target.run if by_target.run else by_target.starts[target]
    return min(max(start, 0), by_target.links)


@inline
def _link_at(by_target: LinksByTarget, position: int) -> int:
    """The link at a position among the sorted links; the last one for any position beyond."""
    last = by_target.links - 1
    position = min(position, last)
    if by_target.run:
        return position
    return min(max(by_target.order[position], 0), last)


@inline
def target_at(by_target: LinksByTarget, unit: int) -> int:
    """The target at which a share begins or ends, found by bisection. The plan has a unit for each target and link.

    Links whose target is out of range are no work, so the units are first scaled to those that are.
    """
    units = by_target.targets + by_target.links
    if unit == units:
        return by_target.targets
    all_work = by_target.targets + _start_of(by_target, by_target.targets)
    work_before = unit / units * all_work
    low = 0
    high = by_target.targets
    while low < high:
        middle = (low + high) // 2
        if middle + _start_of(by_target, middle) < work_before:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _prefetch_links(
    sources: Rows, width: int, weights: Buffer, weight_stride: int, by_target: LinksByTarget, position: int
) -> None:
    """Prefetches a later link's row, and twice as far ahead the index and the weight, since a row needs its index."""
    far_link = _link_at(by_target, position + 2 * _LINKS_AHEAD)
    prefetch(sources.indices, 0 if sources.run else far_link)
    prefetch(weights, far_link * weight_stride)
    _prefetch_row_of(sources, _link_at(by_target, position + _LINKS_AHEAD), width)


@inline
def _prefetch_row_of(rows: Rows, link: int, width: int) -> None:
    row = max(_row_of(rows, link), 0)
    prefetch_row(rows.data + row * width, min(width, _PREFETCHED_CHANNELS))
