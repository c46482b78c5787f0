"""Each output row has one owner, which takes its links in their order. Lists may be forged, so all is checked."""

from array import array
from typing import NamedTuple

import torch
from torch import Tensor

from driveops.core import settings
from driveops.core.gradient import unpack
from driveops.core.tensors import compute_dtype
from driveops.cpu import layout
from driveops.cpu.kernel import Scratch, Share, inline, kernel
from driveops.cpu.row_lists import sort_by_row
from driveops.cpu.vector import Buffer, Vector, clear, fma, lanes, load, prefetch, splat, store, sum_lanes
from driveops.ops.links.plan import count_links, plan_products, plan_sums, run_length

_BLOCK = 64  # Links that are summed in registers before they join the total.
_LOOK_AHEAD = 12


class Rows(NamedTuple):
    """The rows at one end of the links. Link e has the row ``listed[e]``, or if `run` is not 0, ``e // run``."""

    data: Buffer
    size: int
    listed: Buffer
    run: int


class Lists(NamedTuple):
    """As `sort_by_row` makes them; or, if `run` is not 0, equal runs of the links as they are."""

    order: Buffer
    starts: Buffer
    run: int
    links: int
    size: int


class Block(NamedTuple):
    offsets: Buffer  # Of the rows that some links take.
    factors: Buffer
    totals: Buffer  # Of the list's earlier blocks, with room for whole vectors.


_NO_INDEX = array("q", [0])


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
    links, width, dtype = count_links(sources, targets), features.shape[1], compute_dtype(features.dtype)
    if targets is None:
        lists = Lists(_NO_INDEX, _NO_INDEX, run_length(links, size), links, size)  # type: ignore[arg-type]
    else:
        if order is None or starts is None:
            order, starts = sort_by_row(targets, size)
        lists = Lists(order.contiguous(), starts.contiguous(), 0, links, size)  # type: ignore[arg-type]
    factors = torch.ones(1, dtype=dtype, device="cpu") if weights is None else layout.dense(weights, dtype)
    block = Block(Scratch(_BLOCK, torch.int64), Scratch(_BLOCK, dtype), Scratch(width + 16, dtype))  # type: ignore[arg-type]
    plan = plan_sums(links, size, width, settings.current_platform())
    _sum_lists(plan, _rows(features, sources, links), width, factors, weights is not None, lists, output, block)


def sum_links_backward(
    gradients: list[Tensor],
    grad: Tensor,
    features: Tensor,
    weights: Tensor | None,
    sources: Tensor | None,
    targets: Tensor | None,
    *rest: list[bool],
) -> None:
    (grad_features, grad_weights), links = unpack(gradients, rest[-1]), count_links(sources, targets)
    if grad_features is not None:
        with layout.filling(grad_features) as rows:
            sum_links(rows, grad, weights, targets, sources, None, None, len(features))
    if grad_weights is not None:
        plan = plan_products(links, features.shape[1], settings.current_platform())
        _multiply_ends(
            plan, _rows(features, sources, links), _rows(grad, targets, links), features.shape[1], grad_weights
        )


def list_links(output: list[Tensor], targets: Tensor, size: int) -> None:
    for into, found in zip(output, sort_by_row(targets, size), strict=True):
        into.copy_(found[: len(into)])


def _rows(data: Tensor, index: Tensor | None, links: int) -> Rows:
    listed = (_NO_INDEX, run_length(links, len(data))) if index is None else (layout.dense(index, torch.int64), 0)
    return Rows(data.contiguous(), len(data), *listed)  # type: ignore[arg-type]


@inline
def _row_of(rows: Rows, link: int) -> int:
    """Or −1."""
    row = link if rows.run == 1 else link // rows.run if rows.run else rows.listed[link]
    return row if 0 <= row < rows.size else -1


@inline
def _start(lists: Lists, target: int) -> int:
    return min(max(target * lists.run if lists.run else lists.starts[target], 0), lists.links)


@inline
def _link_at(lists: Lists, position: int) -> int:
    last = lists.links - 1
    return min(position, last) if lists.run else min(max(lists.order[min(position, last)], 0), last)


@inline
def _first_target(lists: Lists, unit: int) -> int:
    """The row at which a share begins. The plan counted every link, but only the listed ones are work."""
    if unit == lists.size + lists.links:
        return lists.size
    work, low, high = unit / (lists.size + lists.links) * (lists.size + _start(lists, lists.size)), 0, lists.size
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if middle + _start(lists, middle) < work else (low, middle)
    return low


@kernel
def _sum_lists(
    share: Share, rows: Rows, width: int, weights: Buffer, weighted: int, lists: Lists, output: Buffer, block: Block
) -> None:
    written, end = _first_target(lists, share.start), _first_target(lists, share.stop)
    for target in range(written, end):
        start, stop = _start(lists, target), _start(lists, target + 1)
        if start >= stop:
            continue
        if written < target:
            clear(output + written * width, (target - written) * width)
        written = target + 1
        for first in range(start, stop, _BLOCK):
            count = 0
            for position in range(first, min(first + _BLOCK, stop)):
                later = _link_at(lists, position + 2 * _LOOK_AHEAD)
                prefetch(rows.listed, 0 if rows.run else later)
                prefetch(weights, later * weighted)
                soon = max(_row_of(rows, _link_at(lists, position + _LOOK_AHEAD)), 0) * width
                for i in range(0, min(width, 256), 16):
                    prefetch(rows.data, soon + i)
                link = _link_at(lists, position)
                row = _row_of(rows, link)
                block.offsets[count], block.factors[count] = row * width, weights[link * weighted]
                count += row >= 0
            _sum_block(rows.data, width, block, count, first == start, first + _BLOCK >= stop, output + target * width)
    clear(output + written * width, (end - written) * width)


@inline
def _sum_block(data: Buffer, width: int, block: Block, count: int, opens: bool, closes: bool, output: Buffer) -> None:
    step, i = lanes(data), 0
    while i + 4 * step <= width:
        a = b = c = d = splat(data, 0.0)
        for member in range(count):
            row, factor = data + (block.offsets[member] + i), block.factors[member]
            a, b = fma(load(row, 0), factor, a), fma(load(row, step), factor, b)
            c, d = fma(load(row, 2 * step), factor, c), fma(load(row, 3 * step), factor, d)
        _join(a, block.totals + i, opens, closes, output + i, step)
        _join(b, block.totals + (i + step), opens, closes, output + (i + step), step)
        _join(c, block.totals + (i + 2 * step), opens, closes, output + (i + 2 * step), step)
        _join(d, block.totals + (i + 3 * step), opens, closes, output + (i + 3 * step), step)
        i += 4 * step
    while i < width:
        a = splat(data, 0.0)
        for member in range(count):
            a = fma(load(data, block.offsets[member] + i, width - i), block.factors[member], a)
        _join(a, block.totals + i, opens, closes, output + i, width - i)
        i += step


@inline
def _join(part: Vector, total: Buffer, opens: bool, closes: bool, output: Buffer, count: int) -> None:
    part = part if opens else load(total, 0) + part
    if closes:
        store(output, 0, part, count)
    else:
        store(total, 0, part)


@kernel
def _multiply_ends(share: Share, sources: Rows, targets: Rows, width: int, products: Buffer) -> None:
    for link in range(share.start, share.stop):
        soon = max(_row_of(targets, min(link + _LOOK_AHEAD, share.stop - 1)), 0) * width
        for i in range(0, min(width, 256), 16):
            prefetch(targets.data, soon + i)
        source, target, total = _row_of(sources, link), _row_of(targets, link), splat(sources.data, 0.0)
        for i in range(0, width if min(source, target) >= 0 else 0, lanes(sources.data)):
            left = width - i
            total = fma(
                load(sources.data, source * width + i, left), load(targets.data, target * width + i, left), total
            )
        products[link] = sum_lanes(total)
