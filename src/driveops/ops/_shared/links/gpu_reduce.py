"""Reduces each target's list of links, however unevenly the links are spread.

The links, sorted by target, are cut into chunks. One launch reduces each chunk whose links all have one target, to a
*partial*. In a second launch each target takes its partials, many at a step, and the fewer than two chunks' worth of
links on either side of them. There are no atomics, and only the indices decide the order: always the same bits.

A maximum is that of the integers ``rank · 2³² − 1 − row``, where ranks sort as the values do. So the first row wins
a tie, in whatever order they meet. A minimum is the maximum of the negated values. Products are kept in f64.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from driveops.core.gpu_plan import Launch
from driveops.core.plan import ceil_div
from driveops.gpu.kernel import Size, aligned, kernel, load_f32, program, split
from driveops.ops._shared.links import gpu_plan
from driveops.ops._shared.links.plan import count_links, run_length

_NO_ROW = tl.constexpr(-(2**63) + 2**32)  # Row −1, with a rank below every value's.
_MAGNITUDE_BITS = tl.constexpr(0x7FFFFFFF)
_INFINITY_BITS = tl.constexpr(0x7F800000)
_PARTIAL_DTYPES = {"sum": torch.float32, "prod": torch.float64, "min": torch.int64, "max": torch.int64}


class Links(NamedTuple):
    """As in `op.py`, and contiguous. `starts` comes with `targets`, and so does `order` unless they are sorted."""

    weights: Tensor | None
    sources: Tensor | None
    targets: Tensor | None
    order: Tensor | None
    starts: Tensor | None


def reduce_links(
    plan: Launch,
    features: Tensor,
    links: Links,
    size: int,
    mode: str,
    output: Tensor | None,
    winners: Tensor | None,
    period: int | None = None,
    from_limit: bool = False,
    area: int | None = None,
) -> None:
    """Fills (size, C) `output` from (R, C) `features`. All are contiguous.

    Args:
        plan: From `gpu_plan.for_targets`.
        mode: ``"sum"``, ``"mean"``, ``"prod"``, ``"min"`` or ``"max"``.
        winners: (size, C), for the first source row that holds each extreme, or −1. Either output may be None.
        period: The winners are counted modulo this; by default R.
        from_limit: Only what beats the dtype's finite limit can win, and `period` stands for no winner.
        area: For a sum. If it is given, the output is (size / area, C, area).
    """
    if plan.programs == 0:
        return
    rows, width = features.shape
    count = count_links(links.sources, links.targets)
    source_run = run_length(count, rows) if links.sources is None else 1
    target_run = run_length(count, size) if links.targets is None else 1
    terms = (features, links.weights, links.sources, links.order, count, rows, source_run, width)
    join = "sum" if mode == "mean" else mode
    rule = {"JOIN": join, "LIMIT": torch.finfo(features.dtype).max if from_limit else None}
    partials = None
    if links.targets is not None:
        partials = features.new_empty((ceil_div(count, gpu_plan.CHUNK), width), dtype=_PARTIAL_DTYPES[join])
        _reduce_chunks(gpu_plan.for_chunks(count, width), *terms, links.targets, size, partials, **rule)
    lists = (links.starts, target_run, partials)
    results = (size, output, area or 1, winners, rows if period is None else period)
    _reduce_targets(plan, *terms, *lists, *results, IS_MEAN=mode == "mean", IN_PLANES=area is not None, **rule)


@kernel
def _reduce_chunks(
    features: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    order: tl.tensor,
    links: Size,
    rows: Size,
    source_run: tl.tensor,
    width: tl.tensor,
    targets: tl.tensor,
    size: Size,
    partials: tl.tensor,
    JOIN: tl.constexpr,
    LIMIT: tl.constexpr,
    CHUNK: tl.constexpr,
    CHANNELS: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes some channels of one row of (chunks, width) `partials`.

    A chunk with several targets gets the result of no links. Only forged `starts` lead anything to read that.
    """
    width = aligned(width, STEP)
    chunk, channel_block = split(program(INDEX), tl.cdiv(width, CHANNELS))
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    first = chunk * CHUNK
    first_target, first_exists = _target_at(order, targets, first, links, size)
    last_target, last_exists = _target_at(order, targets, first + CHUNK - 1, links, size)
    partial = _nothing(1, CHANNELS, JOIN)
    if first_exists & last_exists & (first_target == last_target):
        position = first + tl.arange(0, CHUNK)[:, None]
        link, kept = look_up(order, position, position < links, 1, links)
        source, kept = look_up(sources, link, kept, source_run, rows)
        partial = _fold(_terms(features, weights, link, source, kept, channel, width, JOIN, LIMIT), JOIN)
    tl.store(partials + chunk * width + channel, partial, mask=channel < width)


@kernel
def _reduce_targets(
    features: tl.tensor,
    weights: tl.tensor,
    sources: tl.tensor,
    order: tl.tensor,
    links: Size,
    rows: Size,
    source_run: tl.tensor,
    width: tl.tensor,
    starts: tl.tensor,
    target_run: tl.tensor,
    partials: tl.tensor,
    size: Size,
    output: tl.tensor,
    area: Size,
    winners: tl.tensor,
    period: Size,
    IS_MEAN: tl.constexpr,
    IN_PLANES: tl.constexpr,
    JOIN: tl.constexpr,
    LIMIT: tl.constexpr,
    TARGETS: tl.constexpr,
    CHANNELS: tl.constexpr,
    LINKS: tl.constexpr,
    PARTIALS: tl.constexpr,
    CHUNK: tl.constexpr,
    STEP: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Writes a (TARGETS, CHANNELS) block of the outputs.

    `order` and `starts` may come straight from a caller, so what is read from them is checked too.
    """
    width = aligned(width, STEP)
    target_block, channel_block = split(program(INDEX), tl.cdiv(width, CHANNELS))
    first_target = target_block * TARGETS
    target = first_target + tl.arange(0, TARGETS)[:, None]
    channel = channel_block * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    start, stop = _list_of(starts, target, target_run, size, links)
    total = _nothing(TARGETS, CHANNELS, JOIN)

    first_chunk = tl.cdiv(start, CHUNK)
    in_chunks = tl.zeros_like(start)
    if partials is not None:
        in_chunks = tl.maximum(stop // CHUNK - first_chunk, 0) * CHUNK
        if tl.max(in_chunks) > 0:
            for member in range(TARGETS):
                its_start, its_stop = _list_of(starts, first_target + member, target_run, size, links)
                chunks = (tl.cdiv(its_start, CHUNK), its_stop // CHUNK)
                if chunks[0] < chunks[1]:
                    folded = _fold_partials(partials, chunks, channel, width, PARTIALS, CHANNELS, JOIN)
                    total = tl.where(target == first_target + member, folded, total)

    for step in range(0, tl.max(stop - start - in_chunks), LINKS):
        for ahead in tl.static_range(LINKS):  # Unrolled, so that their loads overlap.
            position = start + step + ahead
            position += tl.where(position >= first_chunk * CHUNK, in_chunks, 0)
            link, kept = look_up(order, position, position < stop, 1, links)
            source, kept = look_up(sources, link, kept, source_run, rows)
            total = _join(total, _terms(features, weights, link, source, kept, channel, width, JOIN, LIMIT), JOIN)

    at = target * width + channel
    wanted = (target < size) & (channel < width)
    if JOIN == "min" or JOIN == "max":
        winner = (-1 - total.to(tl.int32)).to(INDEX)
        if winners is not None:
            place = tl.where(winner >= 0, winner % tl.maximum(period, 1), -1 if LIMIT is None else period)
            tl.store(winners + at, place, mask=wanted)
        if output is not None:  # A rank has lost the sign of a zero, so the value is read again.
            tl.store(output + at, load_f32(features + winner * width + channel, winner >= 0), mask=wanted)
    elif IS_MEAN:
        tl.store(output + at, total / tl.maximum(stop - start, 1).to(tl.float32), mask=wanted)
    elif IN_PLANES:
        _store_in_planes(output, total, first_target, channel_block * CHANNELS, size, width, area)
    else:
        tl.store(output + at, total if output.dtype.element_ty == tl.float64 else total.to(tl.float32), mask=wanted)


@triton.jit
def _store_in_planes(
    planes: tl.tensor,
    block: tl.tensor,
    first_target: tl.tensor,
    first_channel: tl.tensor,
    size: tl.tensor,
    width: tl.tensor,
    area: tl.tensor,
) -> None:
    """Writes a (targets, channels) block to (size / area, width, area) planes.

    Triton cannot see which addresses are neighbours, and then gives neighbouring threads the block's last axis. So the
    targets are made the last.
    """
    target = first_target + tl.arange(0, block.shape[0])[None, :]
    channel = first_channel + tl.arange(0, block.shape[1])[:, None]
    image, pixel = split(target, area)
    at = (image * width + channel) * area + pixel
    tl.store(planes + at, tl.trans(block), mask=(target < size) & (channel < width))


@triton.jit
def look_up(index: tl.tensor, link: tl.tensor, wanted: tl.tensor, run: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The links' rows, and which of those are within `count`. Without an index, each row has `run` links."""
    row = link // run if index is None else tl.load(index + link, mask=wanted, other=-1)
    return row.to(link.dtype), wanted & (row >= 0) & (row < count)


@triton.jit
def _target_at(
    order: tl.tensor, targets: tl.tensor, position: tl.tensor, links: tl.tensor, size: tl.tensor
) -> tl.tuple:
    """The target of the link at a position of the sorted order, and whether there is one."""
    link, exists = look_up(order, position, position < links, 1, links)
    return look_up(targets, link, exists, 1, size)


@triton.jit
def _list_of(starts: tl.tensor, target: tl.tensor, run: tl.tensor, size: tl.tensor, links: tl.tensor) -> tl.tuple:
    """Where each target's links start and stop in the sorted order. A target beyond `size` has none."""
    start = _start_of(starts, tl.minimum(target, size), run, links)
    stop = _start_of(starts, tl.minimum(target + 1, size), run, links)
    return start, stop


@triton.jit
def _start_of(starts: tl.tensor, target: tl.tensor, run: tl.tensor, links: tl.tensor) -> tl.tensor:
    start = target * run if starts is None else tl.load(starts + target)
    return tl.minimum(tl.maximum(start, 0), links).to(target.dtype)


@triton.jit
def _terms(
    features: tl.tensor,
    weights: tl.tensor,
    link: tl.tensor,
    source: tl.tensor,
    kept: tl.tensor,
    channel: tl.tensor,
    width: tl.tensor,
    JOIN: tl.constexpr,
    LIMIT: tl.constexpr,
) -> tl.tensor:
    """What a column of links brings to a row of channels."""
    wanted = kept & (channel < width)
    terms = load_f32(features + source * width + channel, wanted)
    if weights is not None:
        terms *= load_f32(weights + link, kept)
    if JOIN == "prod":
        terms = tl.where(wanted, terms, 1.0).to(tl.float64)
    elif JOIN != "sum":
        if JOIN == "min":
            terms = -terms
        if LIMIT is not None:
            wanted &= terms > -LIMIT
        terms = tl.where(wanted, (_rank(terms).to(tl.int64) << 32) - 1 - source, _NO_ROW)
    return terms


@triton.jit
def _rank(values: tl.tensor) -> tl.tensor:
    """int32 that sort as the values do, with both zeros equal, and every NaN equal and largest."""
    bits = values.to(tl.int32, bitcast=True)
    magnitude = bits & _MAGNITUDE_BITS
    return tl.where(magnitude > _INFINITY_BITS, _INFINITY_BITS + 1, tl.where(bits < 0, -magnitude, magnitude))


@triton.jit
def _fold_partials(
    partials: tl.tensor,
    chunks: tl.tuple,
    channel: tl.tensor,
    width: tl.tensor,
    PARTIALS: tl.constexpr,
    CHANNELS: tl.constexpr,
    JOIN: tl.constexpr,
) -> tl.tensor:
    """(1, CHANNELS), from the partials of a (start, stop) range of chunks."""
    nothing = _nothing(PARTIALS, CHANNELS, JOIN)
    total = nothing
    for step in range(0, chunks[1] - chunks[0], PARTIALS):
        chunk = chunks[0] + step + tl.arange(0, PARTIALS)[:, None]
        wanted = (chunk < chunks[1]) & (channel < width)
        total = _join(total, tl.load(partials + chunk * width + channel, mask=wanted, other=nothing), JOIN)
    return _fold(total, JOIN)


@triton.jit
def _nothing(ROWS: tl.constexpr, CHANNELS: tl.constexpr, JOIN: tl.constexpr) -> tl.tensor:
    """The result of no links."""
    if JOIN == "sum":
        result = tl.zeros((ROWS, CHANNELS), tl.float32)
    elif JOIN == "prod":
        result = tl.full((ROWS, CHANNELS), 1.0, tl.float64)
    else:
        result = tl.full((ROWS, CHANNELS), _NO_ROW, tl.int64)
    return result


@triton.jit
def _join(first: tl.tensor, second: tl.tensor, JOIN: tl.constexpr) -> tl.tensor:
    if JOIN == "sum":
        result = first + second
    elif JOIN == "prod":
        result = first * second
    else:
        result = tl.maximum(first, second)
    return result


@triton.jit
def _fold(block: tl.tensor, JOIN: tl.constexpr) -> tl.tensor:
    """Joins a block's rows into one."""
    if JOIN == "sum":
        result = tl.sum(block, axis=0, keep_dims=True)
    elif JOIN == "prod":  # Triton has a running product, but no whole one.
        is_last = tl.arange(0, block.shape[0])[:, None] == block.shape[0] - 1
        result = tl.sum(tl.where(is_last, tl.cumprod(block, axis=0), 0.0), axis=0, keep_dims=True)
    else:
        result = tl.max(block, axis=0, keep_dims=True)
    return result
